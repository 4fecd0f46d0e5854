#include "mezzo/nn/init.h"

#include "mezzo/python/bindings/bindings.h"

namespace mezzo::python {
namespace {

const Binding kInitBinding([](Scopes& scopes) {
  namespace init = nn::init;
  py::module_ scope = scopes.root.def_submodule("init");
  const auto tensor = "tensor"_a;
  const auto generator = "generator"_a = py::none();

  scope.def(
      "calculate_gain",
      [](std::string_view nonlinearity, std::optional<double> slope) {
        return slope ? init::calculate_gain(nonlinearity, *slope)
                     : init::calculate_gain(nonlinearity);
      },
      "nonlinearity"_a, "param"_a = py::none(),
      "The factor that keeps the variance of a signal through the named function.");
  scope.def(
      "_calculate_fan_in_and_fan_out",
      [](const Tensor& weight) {
        const init::Fans fans = init::fans_of(weight);
        return std::pair(fans.in, fans.out);
      },
      tensor);

  scopes.nn.def("reset_affine_layer", [](const Tensor& weight, const OptionalTensor& bias) {
    init::affine_layer_(weight, or_undefined(bias));
  });
  scopes.nn.def("reset_recurrent_layer", &init::recurrent_layer_);

  scope.def("constant_", &init::constant_, tensor, "val"_a, "Fills with one value.");
  scope.def("zeros_", &init::zeros_, tensor, "Fills with zeros.");
  scope.def("ones_", &init::ones_, tensor, "Fills with ones.");
  scope.def("eye_", &init::eye_, tensor, "Fills with the identity matrix.");
  scope.def("dirac_", &init::dirac_, tensor, "groups"_a = 1,
            "Fills with filters that pass their channels on.");
  scope.def("sparse_", &init::sparse_, tensor, "sparsity"_a, "std"_a = 0.01, generator,
            "Fills a matrix from a normal distribution, with a share of each column zero.");
  scope.def("uniform_", &init::uniform_, tensor, "a"_a = 0.0, "b"_a = 1.0, generator,
            "Fills uniformly from a to b.");
  scope.def("normal_", &init::normal_, tensor, "mean"_a = 0.0, "std"_a = 1.0, generator,
            "Fills from a normal distribution.");
  scope.def("trunc_normal_", &init::trunc_normal_, tensor, "mean"_a = 0.0, "std"_a = 1.0,
            "a"_a = -2.0, "b"_a = 2.0, generator,
            "Fills from a normal distribution that is limited to values from a to b.");
  for (const auto& [name, fill, doc] :
       {std::tuple("xavier_uniform_", &init::xavier_uniform_, "Glorot's uniform initialisation."),
        std::tuple("xavier_normal_", &init::xavier_normal_, "Glorot's normal initialisation."),
        std::tuple("orthogonal_", &init::orthogonal_, "Fills with a random orthogonal matrix.")}) {
    scope.def(name, fill, tensor, "gain"_a = 1.0, generator, doc);
  }
  for (const auto& [name, fill, doc] :
       {std::tuple("kaiming_uniform_", &init::kaiming_uniform_, "He's uniform initialisation."),
        std::tuple("kaiming_normal_", &init::kaiming_normal_, "He's normal initialisation.")}) {
    scope.def(name, fill, tensor, "a"_a = 0.0, "mode"_a = "fan_in", "nonlinearity"_a = "leaky_relu",
              generator, doc);
  }
});

}  // namespace
}  // namespace mezzo::python
