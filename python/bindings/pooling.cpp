#include "mezzo/ops/pooling.h"

#include "mezzo/python/bindings/per_axis.h"

namespace mezzo::python {
namespace {

using OutputSize = OneOrMany<std::optional<int64_t>>;
using OptionalShape = std::optional<Shape>;

/// The result's type depends on an argument's value, which a stub cannot say.
py::object maxima(const std::pair<Tensor, Tensor>& found) {
  return found.second.defined() ? py::cast(found) : py::cast(found.first);
}

constexpr const char *kMaxDoc = "The largest value in each sliding window.",
                     *kAvgDoc = "The mean of each sliding window.",
                     *kAdaptiveMaxDoc = "The largest value in each of a given number of windows.",
                     *kAdaptiveAvgDoc = "The mean of each of a given number of windows.";

void bind_pooling_functions(Scopes& scopes, int axes) {
  scopes.nn_function(
      name_with_axes("max_pool", axes),
      [axes](const Tensor& x, const Shape& size, const OptionalShape& stride, const Shape& padding,
             const Shape& dilation, bool ceil_mode, bool return_indices) {
        return maxima(MaxPoolFunction<MaxPoolOptions>{axes}.with_indices(
            x, {size, stride, padding, dilation, ceil_mode}, return_indices));
      },
      "input"_a, "kernel_size"_a, "stride"_a = py::none(), "padding"_a = 0, "dilation"_a = 1,
      "ceil_mode"_a = false, "return_indices"_a = false, kMaxDoc);
  scopes.nn_function(
      name_with_axes("avg_pool", axes),
      [axes](const Tensor& x, const Shape& size, const OptionalShape& stride, const Shape& padding,
             bool ceil_mode, bool count_include_pad, std::optional<int64_t> divisor) {
        return AvgPoolFunction{axes}(
            x, {size, stride, padding, ceil_mode, count_include_pad, divisor});
      },
      "input"_a, "kernel_size"_a, "stride"_a = py::none(), "padding"_a = 0, "ceil_mode"_a = false,
      "count_include_pad"_a = true, "divisor_override"_a = py::none(), kAvgDoc);
  scopes.nn_function(
      name_with_axes("adaptive_max_pool", axes),
      [axes](const Tensor& x, const OutputSize& size, bool return_indices) {
        return maxima(
            MaxPoolFunction<AdaptiveSize>{axes}.with_indices(x, as_many(size), return_indices));
      },
      "input"_a, "output_size"_a, "return_indices"_a = false, kAdaptiveMaxDoc);
  scopes.nn_function(
      name_with_axes("adaptive_avg_pool", axes),
      [axes](const Tensor& x, const OutputSize& size) {
        return AdaptiveAvgPoolFunction{axes}(x, as_many(size));
      },
      "input"_a, "output_size"_a, kAdaptiveAvgDoc);
}

const Binding kPoolingBinding([](Scopes& scopes) {
  for (int axes : {1, 2, 3}) bind_pooling_functions(scopes, axes);
});

}  // namespace
}  // namespace mezzo::python
