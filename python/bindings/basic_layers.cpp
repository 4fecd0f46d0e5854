#include "mezzo/nn/dropout.h"
#include "mezzo/nn/embedding.h"
#include "mezzo/nn/linear.h"
#include "mezzo/ops/embedding.h"
#include "mezzo/ops/random.h"
#include "mezzo/python/bindings/module_class.h"

namespace mezzo::python {
namespace {

using namespace mezzo::nn;

const Binding kBinding([](Scopes& scopes) {
  bind_module<Linear>(
      scopes.nn, "Linear", "An affine map of the last dimension.",
      {required("in_features", &LinearOptions::in_features),
       required("out_features", &LinearOptions::out_features), field("bias", &LinearOptions::bias)})
      .def("reset_parameters", &Linear::reset_parameters);

  bind_module<Embedding>(scopes.nn, "Embedding", "A table of vectors, looked up by index.",
                         {required("num_embeddings", &EmbeddingOptions::num_embeddings),
                          required("embedding_dim", &EmbeddingOptions::embedding_dim),
                          field("padding_idx", &EmbeddingOptions::padding_idx)})
      .def("reset_parameters", &Embedding::reset_parameters);
  scopes.nn_function("embedding", &embedding, "input"_a, "weight"_a, "padding_idx"_a = py::none());

  bind_module<Dropout>(
      scopes.nn, "Dropout", "Zeroes elements at random while training, and scales up the rest.",
      {field("p", &DropoutOptions::p), field("inplace", &DropoutOptions::inplace)});
  scopes.nn_function(
      "dropout",
      [](const Tensor& x, double p, bool training, bool inplace) {
        return inplace ? dropout_(x, p, training) : dropout(x, p, training);
      },
      "input"_a, "p"_a = 0.5, "training"_a = true, "inplace"_a = false);
});

}  // namespace
}  // namespace mezzo::python
