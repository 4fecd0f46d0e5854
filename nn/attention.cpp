#include "mezzo/nn/attention.h"

#include <limits>

#include "mezzo/core/copy.h"
#include "mezzo/nn/init.h"
#include "mezzo/ops/arithmetic.h"
#include "mezzo/ops/join.h"
#include "mezzo/ops/logic.h"
#include "mezzo/ops/matmul.h"
#include "mezzo/ops/random.h"
#include "mezzo/ops/view.h"

namespace mezzo::nn {
namespace {

bool is_stacked(const MultiheadAttentionOptions& options) {
  return options.kdim == options.embed_dim && options.vdim == options.embed_dim;
}

Tensor separate_weight(const MultiheadAttentionOptions& options, std::optional<int64_t> features) {
  return is_stacked(options) ? Tensor() : empty({options.embed_dim, features.value_or(0)});
}

/// A mask as numbers to add to the scores.
Tensor as_added(const char* name, const Tensor& mask) {
  if (is_floating(mask.dtype())) return mask;
  MEZZO_CHECK(mask.dtype() == kBool, "MultiheadAttention: ", name,
              " must be bool or floating-point, but is ", mask.dtype());
  return where(mask, -std::numeric_limits<double>::infinity(), 0.0);
}

/// Both masks as one for scores of shape [batch, heads, queries, keys]; undefined if there is none.
Tensor merged(const AttentionMasks& masks, const Shape& scores, bool batched) {
  const int64_t batch = scores[0], heads = scores[1], queries = scores[2], keys = scores[3];
  Tensor mask = masks.attn_mask;
  if (mask.defined()) {
    const Shape shared{queries, keys}, each{batch * heads, queries, keys};
    MEZZO_CHECK(mask.shape() == shared || mask.shape() == each, "MultiheadAttention: attn_mask is ",
                mask.shape(), ", but must be ", shared, " or ", each);
    mask = as_added("attn_mask", mask.dim() == 2 ? mask : reshape(mask, scores));
  }
  if (!masks.key_padding_mask.defined()) return mask;
  const Shape expected = batched ? Shape{batch, keys} : Shape{keys};
  MEZZO_CHECK(masks.key_padding_mask.shape() == expected,
              "MultiheadAttention: key_padding_mask is ", masks.key_padding_mask.shape(),
              ", but must be ", expected);
  const Tensor padding =
      as_added("key_padding_mask", reshape(masks.key_padding_mask, {batch, 1, 1, keys}));
  return mask.defined() ? mask + padding : padding;
}

Tensors project(const AttentionProjections& by, const Tensor& query, const Tensor& key,
                const Tensor& value) {
  if (by.stacked.defined() && query.is(key) && key.is(value))
    return chunk(linear(query, by.stacked, by.bias), 3, -1);
  if (by.stacked.defined() && key.is(value)) {
    const std::vector<int64_t> sizes = {by.stacked.size(1), 2 * by.stacked.size(1)};
    const Tensors weights = split_with_sizes(by.stacked, sizes),
                  biases = by.bias.defined() ? split_with_sizes(by.bias, sizes) : Tensors(2),
                  memory = chunk(linear(key, weights.at(1), biases.at(1)), 2, -1);
    return {linear(query, weights.at(0), biases.at(0)), memory.at(0), memory.at(1)};
  }
  const Tensors weights =
      by.stacked.defined() ? chunk(by.stacked, 3) : Tensors{by.query, by.key, by.value};
  const Tensors biases = by.bias.defined() ? chunk(by.bias, 3) : Tensors(3);
  return {linear(query, weights.at(0), biases.at(0)), linear(key, weights.at(1), biases.at(1)),
          linear(value, weights.at(2), biases.at(2))};
}

}  // namespace

MultiheadAttentionOptions checked_attention_options(MultiheadAttentionOptions options) {
  MEZZO_CHECK_AS(
      ValueError,
      options.embed_dim > 0 && options.num_heads > 0 && options.embed_dim % options.num_heads == 0,
      "MultiheadAttention: embed_dim ", options.embed_dim, " does not divide into ",
      options.num_heads, " heads");
  check_probability("MultiheadAttention", options.dropout);
  options.kdim = options.kdim.value_or(options.embed_dim);
  options.vdim = options.vdim.value_or(options.embed_dim);
  return options;
}

MultiheadAttention::MultiheadAttention(const MultiheadAttentionOptions& given)
    : options(checked_attention_options(given)),
      in_proj_weight(register_parameter(
          "in_proj_weight",
          is_stacked(options) ? empty({3 * options.embed_dim, options.embed_dim}) : Tensor())),
      q_proj_weight(
          register_parameter("q_proj_weight", separate_weight(options, options.embed_dim))),
      k_proj_weight(register_parameter("k_proj_weight", separate_weight(options, options.kdim))),
      v_proj_weight(register_parameter("v_proj_weight", separate_weight(options, options.vdim))),
      in_proj_bias(register_parameter("in_proj_bias",
                                      options.bias ? empty({3 * options.embed_dim}) : Tensor())),
      out_proj(add<Linear>("out_proj", options.embed_dim, options.embed_dim, options.bias)) {
  reset_parameters();
}

void MultiheadAttention::reset_parameters() {
  for (const Tensor& weight : {in_proj_weight, q_proj_weight, k_proj_weight, v_proj_weight}) {
    if (weight.defined()) init::xavier_uniform_(weight);
  }
  for (const Tensor& bias : {in_proj_bias, out_proj->bias}) {
    if (bias.defined()) fill(bias, 0);
  }
}

AttentionResult MultiheadAttention::forward(const Tensor& query, const Tensor& key,
                                            const Tensor& value, const AttentionMasks& masks,
                                            bool need_weights) try {
  MultiheadAttentionOptions now = options;
  if (!is_training()) now.dropout = 0;
  const auto [mixed, weights] =
      attend_in_heads({in_proj_weight, q_proj_weight, k_proj_weight, v_proj_weight, in_proj_bias},
                      now, query, key, value, masks, need_weights);
  return {out_proj(mixed), weights};
} catch (Error& error) {
  add_path_to(error);
  throw;
}

AttentionResult attend_in_heads(const AttentionProjections& projections,
                                const MultiheadAttentionOptions& options, const Tensor& query,
                                const Tensor& key, const Tensor& value, const AttentionMasks& masks,
                                bool need_weights) {
  const bool batched = query.dim() == 3, batch_first = options.batch_first || !batched;
  const int batch_dim = batch_first ? 0 : 1;
  MEZZO_CHECK((batched || query.dim() == 2) && key.dim() == query.dim() &&
                  value.dim() == query.dim() &&
                  (!batched || (key.size(batch_dim) == query.size(batch_dim) &&
                                value.size(batch_dim) == query.size(batch_dim))),
              "MultiheadAttention: expected three sequences, or three equal batches of them, but ",
              "got ", query.shape(), ", ", key.shape(), " and ", value.shape());
  Tensors heads = project(projections, query, key, value);
  for (Tensor& x : heads) {
    x = unflatten(batched ? x : unsqueeze(x, 0), -1,
                  {options.num_heads, x.size(-1) / std::max<int64_t>(options.num_heads, 1)});
    x = permute(x, {batch_dim, 2, 1 - batch_dim, 3});
  }
  const Shape scores = heads.at(0).shape().with(3, heads.at(1).size(2));
  const AttentionOptions how{merged(masks, scores, batched), options.dropout, masks.is_causal};
  const auto [mixed, weights] =
      need_weights
          ? attend(heads[0], heads[1], heads.at(2), how)
          : AttentionResult{scaled_dot_product_attention(heads[0], heads[1], heads.at(2), how)};
  const Tensor output =
      flatten(permute(mixed, batch_first ? Shape{0, 2, 1, 3} : Shape{2, 0, 1, 3}), 2);
  if (batched) return {output, weights};
  return {select(output, 0, 0), need_weights ? select(weights, 0, 0) : weights};
}

}  // namespace mezzo::nn
