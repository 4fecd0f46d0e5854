#pragma once

#include <limits>
#include <variant>

#include "mezzo/core/formula.h"

/// Python's subscripts, for `Tensor::index`, `index_put_` and `[]`: Python's `x[1:, ..., None, 0]`
/// is `x.index({Slice(1), Ellipsis, None, 0})`.
namespace mezzo::indexing {

inline constexpr std::nullopt_t None = std::nullopt;
inline constexpr struct EllipsisType {
} Ellipsis;

/// start:stop:step, with None for a part that is left out.
struct Slice {
  using Bound = std::optional<int64_t>;
  static constexpr int64_t kEnd = std::numeric_limits<int64_t>::max();

  explicit Slice(Bound start = {}, Bound stop = {}, Bound step = {})
      : start(start.value_or(0)), stop(stop.value_or(kEnd)), step(step.value_or(1)) {}

  int64_t start, stop, step;
};

/// One entry of a subscript. A tensor holds positions, or is a mask.
class TensorIndex {
 public:
  template <std::integral Number>
    requires(!std::same_as<Number, bool>)
  TensorIndex(Number position) : value(static_cast<int64_t>(position)) {}
  template <std::same_as<bool> Flag>
  TensorIndex(Flag keeps) : value(mask_of(keeps)) {}
  TensorIndex(std::nullopt_t /*none*/) {}
  TensorIndex(EllipsisType ellipsis) : value(ellipsis) {}
  /// "..." is the ellipsis.
  TensorIndex(const char* text);
  TensorIndex(Slice slice) : value(slice) {}
  TensorIndex(Tensor tensor) : value(std::move(tensor)) {}

  /// The first is None.
  std::variant<std::monostate, EllipsisType, int64_t, Slice, Tensor> value;

 private:
  static Tensor mask_of(bool keeps);
};

}  // namespace mezzo::indexing
