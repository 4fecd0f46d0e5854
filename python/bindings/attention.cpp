#include "mezzo/nn/transformer.h"
#include "mezzo/ops/reduction.h"
#include "mezzo/python/bindings/special_fields.h"

namespace mezzo::python {
namespace {

using namespace mezzo::nn;

AttentionMasks masks_of(const OptionalTensor& mask, const OptionalTensor& padding, bool is_causal) {
  return {or_undefined(mask), or_undefined(padding), is_causal};
}

void bind_multihead(Scopes& scopes) {
  using Options = MultiheadAttentionOptions;
  auto bound = bind_module<MultiheadAttention, Module>(
      scopes.nn, "MultiheadAttention", "Attention in several heads, with its projections.",
      {required("embed_dim", &Options::embed_dim), required("num_heads", &Options::num_heads),
       field("dropout", &Options::dropout), field("bias", &Options::bias),
       unsupported("add_bias_kv", false), unsupported("add_zero_attn", false),
       field("kdim", &Options::kdim), field("vdim", &Options::vdim),
       field("batch_first", &Options::batch_first)});
  hide_options(bound, {"add_bias_kv", "add_zero_attn"});
  bound.def("_reset_parameters", &MultiheadAttention::reset_parameters)
      .def(
          "forward",
          [](MultiheadAttention& self, const Tensor& query, const Tensor& key, const Tensor& value,
             const OptionalTensor& padding, bool need_weights, const OptionalTensor& mask,
             bool average, bool is_causal) {
            const auto [output, weights] =
                self.forward(query, key, value, masks_of(mask, padding, is_causal), need_weights);
            return std::pair(output, need_weights && average ? mean(weights, {-3}) : weights);
          },
          "query"_a, "key"_a, "value"_a, "key_padding_mask"_a = py::none(), "need_weights"_a = true,
          "attn_mask"_a = py::none(), "average_attn_weights"_a = true, "is_causal"_a = false);
}

/// An activation as Python gave it: a callable, or the name "relu" or "gelu".
struct GivenActivation {
  std::shared_ptr<py::object> given;

  Tensor operator()(const Tensor& x) const {
    const py::gil_scoped_acquire lock;
    if (!py::isinstance<py::str>(*given)) return (*given)(x).cast<Tensor>();
    return given->equal(py::str("relu")) ? relu(x) : gelu(x);
  }
};

Field activation_field() {
  return {"activation", false, "typing.Any",
          [](const void* options) -> py::object {
            const auto* activation = static_cast<const TransformerLayerOptions*>(options)
                                         ->activation.target<GivenActivation>();
            return activation != nullptr ? *activation->given : py::object(py::str("relu"));
          },
          [](void* options, py::handle value) {
            MEZZO_CHECK_AS(ValueError,
                           PyCallable_Check(value.ptr()) != 0 || value.equal(py::str("relu")) ||
                               value.equal(py::str("gelu")),
                           "activation must be 'relu', 'gelu' or a callable, but is ",
                           std::string(py::repr(value)));
            MEZZO_CHECK_AS(
                ValueError,
                !py::isinstance<Module>(value) || value.cast<const Module&>().parameters().empty(),
                "an activation with parameters is not supported");
            static_cast<TransformerLayerOptions*>(options)->activation =
                GivenActivation{keep_alive(py::reinterpret_borrow<py::object>(value))};
          }};
}

void bind_transformer_layers(Scopes& scopes) {
  using Options = TransformerLayerOptions;
  const std::vector fields{required("d_model", &Options::d_model),
                           required("nhead", &Options::nhead),
                           field("dim_feedforward", &Options::dim_feedforward),
                           field("dropout", &Options::dropout),
                           activation_field(),
                           field("layer_norm_eps", &Options::layer_norm_eps),
                           field("batch_first", &Options::batch_first),
                           field("norm_first", &Options::norm_first),
                           field("bias", &Options::bias)};
  bind_module<TransformerEncoderLayer, Module>(scopes.nn, "TransformerEncoderLayer",
                                               "Self-attention and a feed-forward network.", fields)
      .def(
          "forward",
          [](TransformerEncoderLayer& self, const Tensor& source, const OptionalTensor& mask,
             const OptionalTensor& padding,
             bool is_causal) { return self.forward(source, masks_of(mask, padding, is_causal)); },
          "src"_a, "src_mask"_a = py::none(), "src_key_padding_mask"_a = py::none(),
          "is_causal"_a = false);
  bind_module<TransformerDecoderLayer, Module>(
      scopes.nn, "TransformerDecoderLayer",
      "Self-attention, attention to a memory, and a feed-forward network.", fields)
      .def(
          "forward",
          [](TransformerDecoderLayer& self, const Tensor& target, const Tensor& memory,
             const OptionalTensor& mask, const OptionalTensor& memory_mask,
             const OptionalTensor& padding, const OptionalTensor& memory_padding, bool is_causal,
             bool memory_is_causal) {
            return self.forward(target, memory, masks_of(mask, padding, is_causal),
                                masks_of(memory_mask, memory_padding, memory_is_causal));
          },
          "tgt"_a, "memory"_a, "tgt_mask"_a = py::none(), "memory_mask"_a = py::none(),
          "tgt_key_padding_mask"_a = py::none(), "memory_key_padding_mask"_a = py::none(),
          "tgt_is_causal"_a = false, "memory_is_causal"_a = false);
}

const Binding kAttentionBinding([](Scopes& scopes) {
  scopes.nn_function(
      "scaled_dot_product_attention",
      [](const Tensor& query, const Tensor& key, const Tensor& value, const OptionalTensor& mask,
         double dropout_p, bool is_causal, std::optional<double> scale, bool enable_gqa) {
        return scaled_dot_product_attention(
            query, key, value, {or_undefined(mask), dropout_p, is_causal, scale, enable_gqa});
      },
      "query"_a, "key"_a, "value"_a, "attn_mask"_a = py::none(), "dropout_p"_a = 0.0,
      "is_causal"_a = false, "scale"_a = py::none(), "enable_gqa"_a = false,
      "Mixes values by the softmax of the products of queries and keys.");
  scopes.nn_function(
      "packed_attention",
      [](const Tensor& query, const Tensor& key, const Tensor& value, const Tensor& starts,
         int64_t longest, double dropout_p, bool is_causal, std::optional<double> scale) {
        return packed_attention(query, key, value, {starts, longest},
                                {{}, dropout_p, is_causal, scale});
      },
      "query"_a, "key"_a, "value"_a, "starts"_a, "longest"_a, "dropout_p"_a = 0.0,
      "is_causal"_a = false, "scale"_a = py::none(),
      "Attention within sequences that lie end to end in [tokens, heads, features] tensors.");
  bind_multihead(scopes);
  bind_transformer_layers(scopes);
});

}  // namespace
}  // namespace mezzo::python
