#include "mezzo/nn/dropout.h"
#include "mezzo/ops/embedding.h"
#include "mezzo/python/bindings/bindings.h"

namespace mezzo::python {
namespace {

/// Raises unless an argument that Mezzo lacks has been left at PyTorch's default.
void check_default(const char* name, py::handle value, py::handle only) {
  MEZZO_CHECK_AS(ValueError, value.equal(only), name, '=', std::string(py::repr(value)),
                 " is not supported");
}

void bind_embedding(Scopes& scopes) {
  scopes.nn.def("resolve_padding_idx", &resolve_padding_idx);
  scopes.nn_function(
      "embedding",
      [](const Tensor& indices, const Tensor& weight, std::optional<int64_t> padding_idx,
         const py::object& max_norm, double /*norm_type*/, bool scale_grad_by_freq, bool sparse) {
        check_default("max_norm", max_norm, py::none());
        check_default("scale_grad_by_freq", py::bool_(scale_grad_by_freq), py::bool_(false));
        check_default("sparse", py::bool_(sparse), py::bool_(false));
        return embedding(indices, weight, padding_idx);
      },
      "input"_a, "weight"_a, "padding_idx"_a = py::none(), "max_norm"_a = py::none(),
      "norm_type"_a = 2.0, "scale_grad_by_freq"_a = false, "sparse"_a = false,
      "Picks rows of a table.");
}

const Binding kBasicLayersBinding([](Scopes& scopes) {
  bind_embedding(scopes);
  scopes.nn.def("check_probability",
                [](const char* name, double p) { check_probability(name, p); });
  const auto bind_dropout = [&](const char* name, decltype(&dropout1d) drop, const char* doc) {
    scopes.nn_function(name, drop, "input"_a, "p"_a = 0.5, "training"_a = true, "inplace"_a = false,
                       doc);
  };
  bind_dropout("dropout", &nn::drop_elements,
               "Zeroes elements at random while training, and scales up the rest.");
  const char* of_channels = "Zeroes channels at random while training, and scales up the rest.";
  bind_dropout("dropout1d", &dropout1d, of_channels);
  bind_dropout("dropout2d", &dropout2d, of_channels);
  bind_dropout("dropout3d", &dropout3d, of_channels);
});

}  // namespace
}  // namespace mezzo::python
