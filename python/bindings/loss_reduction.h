#pragma once

#include "mezzo/ops/loss.h"
#include "mezzo/python/bindings/casters.h"

template <>
struct pybind11::detail::type_caster<mezzo::LossReduction> {
  PYBIND11_TYPE_CASTER(mezzo::LossReduction, const_name("str"));
  static constexpr std::array<std::string_view, 4> kNames = {"none", "mean", "sum", "batchmean"};

  bool load(handle source, bool /*convert*/) {
    if (!isinstance<str>(source)) return false;
    const auto given = source.cast<std::string>();
    const auto* found = std::find(kNames.begin(), kNames.end(), given);
    MEZZO_CHECK_AS(ValueError, found != kNames.end(),
                   "reduction must be 'none', 'mean' or 'sum', but is '", given, "'");
    value = static_cast<mezzo::LossReduction>(found - kNames.begin());
    return true;
  }
  static handle cast(mezzo::LossReduction reduction, return_value_policy /*policy*/,
                     handle /*parent*/) {
    return str(kNames[static_cast<size_t>(reduction)]).release();
  }
};

namespace mezzo::python {

/// PyTorch's forerunners of `reduction`, which override it.
using Retired = std::optional<bool>;

inline LossReduction chosen_reduction(Retired size_average, Retired reduce,
                                      LossReduction reduction) {
  if (!size_average && !reduce) return reduction;
  if (!reduce.value_or(true)) return LossReduction::kNone;
  return size_average.value_or(true) ? LossReduction::kMean : LossReduction::kSum;
}

template <class... Settings>
auto after_retired(Tensor (*loss)(const Tensor&, const Tensor&, LossReduction, Settings...)) {
  return [loss](const Tensor& x, const Tensor& target, Retired size_average, Retired reduce,
                LossReduction reduction, Settings... settings) {
    return loss(x, target, chosen_reduction(size_average, reduce, reduction), settings...);
  };
}

}  // namespace mezzo::python
