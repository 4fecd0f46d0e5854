#include "mezzo/nn/dropout.h"
#include "mezzo/nn/embedding.h"
#include "mezzo/nn/linear.h"
#include "mezzo/nn/shaping.h"
#include "mezzo/ops/embedding.h"
#include "mezzo/python/bindings/special_fields.h"

namespace mezzo::python {
namespace {

using namespace mezzo::nn;

void bind_embedding(Scopes& scopes) {
  auto bound =
      bind_module<Embedding>(
          scopes.nn, "Embedding", "A table of vectors, looked up by index.",
          {required("num_embeddings", &EmbeddingOptions::num_embeddings),
           required("embedding_dim", &EmbeddingOptions::embedding_dim),
           field("padding_idx", &EmbeddingOptions::padding_idx), unsupported("max_norm"),
           unsupported("norm_type", 2.0), unsupported("scale_grad_by_freq", false),
           unsupported("sparse", false), tensor_field("_weight", &EmbeddingOptions::weight),
           field("_freeze", &EmbeddingOptions::freeze)})
          .def("reset_parameters", &Embedding::reset_parameters);
  hide_options(bound,
               {"max_norm", "norm_type", "scale_grad_by_freq", "sparse", "_weight", "_freeze"});
  bound.attr("from_pretrained") =
      py::module_::import("builtins")
          .attr("classmethod")(py::cpp_function(
              [](const py::object& cls, const Tensor& table, bool freeze, const py::args& arguments,
                 const py::kwargs& keywords) {
                MEZZO_CHECK(table.dim() == 2, "from_pretrained: embeddings ", table.shape(),
                            " must be a matrix");
                return cls(table.size(0), table.size(1), *arguments, "_weight"_a = table,
                           "_freeze"_a = freeze, **keywords);
              },
              py::name("from_pretrained"), "cls"_a, "embeddings"_a, "freeze"_a = true,
              "An embedding that shares the memory of a given table."));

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

template <auto kDrop>
void bind_dropout(Scopes& scopes, const char* layer, const char* function, const char* doc) {
  bind_module<DropoutLayer<kDrop>>(
      scopes.nn, layer, doc,
      {field("p", &DropoutOptions::p), field("inplace", &DropoutOptions::inplace)});
  scopes.nn_function(function, kDrop, "input"_a, "p"_a = 0.5, "training"_a = true,
                     "inplace"_a = false, doc);
}

const Binding kBasicLayersBinding([](Scopes& scopes) {
  bind_module<Linear>(
      scopes.nn, "Linear", "An affine map of the last dimension.",
      {required("in_features", &LinearOptions::in_features),
       required("out_features", &LinearOptions::out_features), field("bias", &LinearOptions::bias)})
      .def("reset_parameters", &Linear::reset_parameters);
  bind_embedding(scopes);

  bind_dropout<drop_elements>(scopes, "Dropout", "dropout",
                              "Zeroes elements at random while training, and scales up the rest.");
  const char* of_channels = "Zeroes channels at random while training, and scales up the rest.";
  bind_dropout<dropout1d>(scopes, "Dropout1d", "dropout1d", of_channels);
  bind_dropout<dropout2d>(scopes, "Dropout2d", "dropout2d", of_channels);
  bind_dropout<dropout3d>(scopes, "Dropout3d", "dropout3d", of_channels);

  py::class_<Identity, Layer, std::shared_ptr<Identity>>(
      scopes.nn, "Identity",
      "Returns its input. It takes any arguments, to stand in for any layer.")
      .def(py::init(
          [](const py::args&, const py::kwargs&) { return std::make_shared<Identity>(); }));
  bind_module<Flatten>(
      scopes.nn, "Flatten", "Joins a range of dimensions into one.",
      {field("start_dim", &FlattenOptions::start_dim), field("end_dim", &FlattenOptions::end_dim)});
  bind_module<Unflatten>(scopes.nn, "Unflatten", "Splits one dimension into several.",
                         {required("dim", &UnflattenOptions::dim),
                          required("unflattened_size", &UnflattenOptions::unflattened_size)});
});

}  // namespace
}  // namespace mezzo::python
