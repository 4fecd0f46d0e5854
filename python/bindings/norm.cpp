#include "mezzo/nn/norm.h"

#include "mezzo/ops/channel_norm.h"
#include "mezzo/ops/row_norm.h"
#include "mezzo/python/bindings/module_class.h"

namespace mezzo::python {
namespace {

using namespace mezzo::nn;

template <class Options>
void bind_tracking(Scopes& scopes, const std::array<const char*, 3>& names, const char* doc) {
  const std::vector fields{required("num_features", &Options::num_features),
                           field("eps", &Options::eps), field("momentum", &Options::momentum),
                           field("affine", &Options::affine),
                           field("track_running_stats", &Options::track_running_stats)};
  bind_module<TrackingNormNd<Options, 1>, TrackingNorm>(scopes.nn, names[0], doc, fields);
  bind_module<TrackingNormNd<Options, 2>, TrackingNorm>(scopes.nn, names[1], doc, fields);
  bind_module<TrackingNormNd<Options, 3>, TrackingNorm>(scopes.nn, names[2], doc, fields);
}

auto with_running_statistics(decltype(&batch_norm) norm) {
  return [norm](const Tensor& x, const OptionalTensor& mean, const OptionalTensor& variance,
                const OptionalTensor& weight, const OptionalTensor& bias, bool from_input,
                double momentum, double eps) {
    return norm(x, {or_undefined(mean), or_undefined(variance), momentum}, or_undefined(weight),
                or_undefined(bias), from_input, eps);
  };
}

const Binding kNormBinding([](Scopes& scopes) {
  py::class_<Norm, Layer, std::shared_ptr<Norm>>(scopes.nn, "_Norm")
      .def("reset_parameters", &Norm::reset_parameters);
  py::class_<TrackingNorm, Norm, std::shared_ptr<TrackingNorm>>(scopes.nn, "_TrackingNorm")
      .def("reset_running_stats", &TrackingNorm::reset_running_stats);
  const auto weight = "weight"_a = py::none(), bias = "bias"_a = py::none(), eps = "eps"_a = 1e-5,
             momentum = "momentum"_a = 0.1;

  const char* doc = "Standardises each block of trailing dimensions.";
  bind_module<LayerNorm, Norm>(scopes.nn, "LayerNorm", doc,
                               {required("normalized_shape", &LayerNormOptions::normalized_shape),
                                field("eps", &LayerNormOptions::eps),
                                field("elementwise_affine", &LayerNormOptions::elementwise_affine),
                                field("bias", &LayerNormOptions::bias)});
  scopes.nn_function(
      "layer_norm",
      [](const Tensor& x, const Shape& shape, const OptionalTensor& w, const OptionalTensor& b,
         double e) { return layer_norm(x, shape, or_undefined(w), or_undefined(b), e); },
      "input"_a, "normalized_shape"_a, weight, bias, eps, doc);

  doc = "Divides each block of trailing dimensions by its root mean square.";
  bind_module<RMSNorm, Norm>(scopes.nn, "RMSNorm", doc,
                             {required("normalized_shape", &RMSNormOptions::normalized_shape),
                              field("eps", &RMSNormOptions::eps),
                              field("elementwise_affine", &RMSNormOptions::elementwise_affine)});
  scopes.nn_function(
      "rms_norm",
      [](const Tensor& x, const Shape& shape, const OptionalTensor& w, std::optional<double> e) {
        return rms_norm(x, shape, or_undefined(w), e);
      },
      "input"_a, "normalized_shape"_a, weight, "eps"_a = py::none(), doc);

  doc = "Standardises each group of channels of each sample.";
  bind_module<GroupNorm, Norm>(
      scopes.nn, "GroupNorm", doc,
      {required("num_groups", &GroupNormOptions::num_groups),
       required("num_channels", &GroupNormOptions::num_channels),
       field("eps", &GroupNormOptions::eps), field("affine", &GroupNormOptions::affine)});
  scopes.nn_function(
      "group_norm",
      [](const Tensor& x, int64_t groups, const OptionalTensor& w, const OptionalTensor& b,
         double e) { return group_norm(x, groups, or_undefined(w), or_undefined(b), e); },
      "input"_a, "num_groups"_a, weight, bias, eps, doc);

  doc = "Standardises each channel over the whole batch.";
  bind_tracking<BatchNormOptions>(scopes, {"BatchNorm1d", "BatchNorm2d", "BatchNorm3d"}, doc);
  scopes.nn_function("batch_norm", with_running_statistics(&batch_norm), "input"_a,
                     "running_mean"_a, "running_var"_a, weight, bias, "training"_a = false,
                     momentum, eps, doc);

  doc = "Standardises each channel of each sample.";
  bind_tracking<InstanceNormOptions>(scopes, {"InstanceNorm1d", "InstanceNorm2d", "InstanceNorm3d"},
                                     doc);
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
