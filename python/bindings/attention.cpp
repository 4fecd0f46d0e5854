#include "mezzo/nn/attention.h"

#include "mezzo/python/bindings/bindings.h"

namespace mezzo::python {
namespace {

/// What mezzo/nn/modules/attention.py builds MultiheadAttention on.
void bind_multihead(py::module_& scope) {
  scope.def("check_attention_options", [](int64_t width, int64_t heads, double dropout) {
    nn::checked_attention_options({width, heads, dropout});
  });
  scope.def("attend_in_heads",
            [](const std::array<OptionalTensor, 5>& projections, int64_t heads, double dropout,
               bool batch_first, const Tensor& query, const Tensor& key, const Tensor& value,
               const OptionalTensor& mask, const OptionalTensor& padding, bool is_causal,
               bool need_weights) {
              const auto as_projections = [](const auto&... x) {
                return nn::AttentionProjections{or_undefined(x)...};
              };
              const auto [output, weights] = nn::attend_in_heads(
                  std::apply(as_projections, projections),
                  {.num_heads = heads, .dropout = dropout, .batch_first = batch_first}, query, key,
                  value, {or_undefined(mask), or_undefined(padding), is_causal}, need_weights);
              return std::pair(output, weights);
            });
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
  bind_multihead(scopes.nn);
});

}  // namespace
}  // namespace mezzo::python
