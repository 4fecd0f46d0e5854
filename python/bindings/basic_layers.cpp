#include "mezzo/nn/dropout.h"
#include "mezzo/ops/embedding.h"
#include "mezzo/python/bindings/bindings.h"

namespace mezzo::python {
namespace {

void bind_embedding(Scopes& scopes) {
  scopes.nn.def("resolve_padding_idx", &resolve_padding_idx);
  scopes.nn_function("embedding", &embedding, "input"_a, "weight"_a, "padding_idx"_a = py::none());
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
