#include "mezzo/nn/norm.h"

#include "mezzo/ops/channel_norm.h"
#include "mezzo/ops/row_norm.h"
#include "mezzo/python/bindings/bindings.h"

namespace mezzo::python {
namespace {

auto with_running_statistics(decltype(&batch_norm) norm) {
  return [norm](const Tensor& x, const OptionalTensor& mean, const OptionalTensor& variance,
                const OptionalTensor& weight, const OptionalTensor& bias, bool from_input,
                double momentum, double eps) {
    return norm(x, {or_undefined(mean), or_undefined(variance), momentum}, or_undefined(weight),
                or_undefined(bias), from_input, eps);
  };
}

const Binding kNormBinding([](Scopes& scopes) {
  scopes.nn.def(
      "batch_norm_layer",
      [](const Tensor& x, const OptionalTensor& w, const OptionalTensor& b,
         const OptionalTensor& mean, const OptionalTensor& variance, const OptionalTensor& batches,
         double e, std::optional<double> m, bool tracks, bool training, bool synchronized) {
        return nn::batch_norm_layer(x,
                                    {or_undefined(w), or_undefined(b), or_undefined(mean),
                                     or_undefined(variance), or_undefined(batches)},
                                    {.eps = e, .momentum = m, .track_running_stats = tracks},
                                    training, synchronized);
      });
  const auto weight = "weight"_a = py::none(), bias = "bias"_a = py::none(), eps = "eps"_a = 1e-5,
             momentum = "momentum"_a = 0.1;

  const char* doc = "Standardises each block of trailing dimensions.";
  scopes.nn_function(
      "layer_norm",
      [](const Tensor& x, const Shape& shape, const OptionalTensor& w, const OptionalTensor& b,
         double e) { return layer_norm(x, shape, or_undefined(w), or_undefined(b), e); },
      "input"_a, "normalized_shape"_a, weight, bias, eps, doc);

  doc = "Divides each block of trailing dimensions by its root mean square.";
  scopes.nn_function(
      "rms_norm",
      [](const Tensor& x, const Shape& shape, const OptionalTensor& w, std::optional<double> e) {
        return rms_norm(x, shape, or_undefined(w), e);
      },
      "input"_a, "normalized_shape"_a, weight, "eps"_a = py::none(), doc);

  doc = "Standardises each group of channels of each sample.";
  scopes.nn_function(
      "group_norm",
      [](const Tensor& x, int64_t groups, const OptionalTensor& w, const OptionalTensor& b,
         double e) { return group_norm(x, groups, or_undefined(w), or_undefined(b), e); },
      "input"_a, "num_groups"_a, weight, bias, eps, doc);

  doc = "Standardises each channel over the whole batch.";
  scopes.nn_function("batch_norm", with_running_statistics(&batch_norm), "input"_a,
                     "running_mean"_a, "running_var"_a, weight, bias, "training"_a = false,
                     momentum, eps, doc);

  doc = "Standardises each channel of each sample.";
  scopes.nn_function("instance_norm", with_running_statistics(&instance_norm), "input"_a,
                     "running_mean"_a = py::none(), "running_var"_a = py::none(), weight, bias,
                     "use_input_stats"_a = true, momentum, eps, doc);

  scopes.nn_function("normalize", &normalize, "input"_a, "p"_a = 2.0, "dim"_a = 1, "eps"_a = 1e-12,
                     "Divides by the p-norm along a dimension.");
  scopes.nn_function("cosine_similarity", &cosine_similarity, "x1"_a, "x2"_a, "dim"_a = 1,
                     "eps"_a = 1e-8, "The cosine of the angle between vectors along a dimension.");
  scopes.functions.attr("cosine_similarity") = scopes.functional.attr("cosine_similarity");
});

}  // namespace
}  // namespace mezzo::python
