#pragma once

#include <utility>

#include "mezzo/core/tensor.h"

namespace mezzo {

/// The shapes that reducing `x` along `dims` involves. Empty `dims` means all.
struct ReducedShape {
  ReducedShape(const char* op, const Tensor& x, const Shape& dims, bool keepdim)
      : input(x.shape()), kept(x.shape()) {
    const Shape chosen = wrap_dims(op, dims, x.dim());
    for (int d = 0; d < x.dim(); ++d) {
      const bool reduced = dims.empty() || chosen.contains(d);
      if (reduced) count *= std::exchange(kept[d], 1);
      if (!reduced || keepdim) result.push_back(kept[d]);
    }
  }

  void check_not_empty(const char* op) const {
    MEZZO_CHECK_AS(IndexError, count > 0, op, ": a reduced dimension of shape ", input,
                   " is empty");
  }

  /// `kept` has size 1 in the reduced dimensions; `result` is what the user gets.
  Shape input, kept, result;
  /// How many elements each output stands for.
  int64_t count = 1;
};

}  // namespace mezzo
