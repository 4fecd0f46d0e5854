#pragma once

#include "mezzo/nn/linear.h"
#include "mezzo/ops/attention.h"

namespace mezzo::nn {

struct MultiheadAttentionOptions {
  int64_t embed_dim = 0, num_heads = 1;
  double dropout = 0;
  bool bias = true;
  /// The features of keys and values, by default `embed_dim`.
  std::optional<int64_t> kdim, vdim;
  bool batch_first = false;
};

/// Both masks are optional: true where a key is hidden, or numbers that are added to the scores.
struct AttentionMasks {
  /// [queries, keys], or [batch * heads, queries, keys].
  Tensor attn_mask;
  /// [batch, keys].
  Tensor key_padding_mask;
  /// Applies a causal mask, with or without `attn_mask`.
  bool is_causal = false;
};

/// The input projections: either `stacked`, or the three separate weights. `bias` is optional.
struct AttentionProjections {
  Tensor stacked, query, key, value, bias;
};

/// The options with `kdim` and `vdim` filled in. Raises for those that make no sense.
MultiheadAttentionOptions checked_attention_options(MultiheadAttentionOptions options);

/// All of MultiheadAttention but its output projection. It applies `options.dropout` as it is.
AttentionResult attend_in_heads(const AttentionProjections& projections,
                                const MultiheadAttentionOptions& options, const Tensor& query,
                                const Tensor& key, const Tensor& value, const AttentionMasks& masks,
                                bool need_weights);

class MultiheadAttention : public Module {
 public:
  explicit MultiheadAttention(const MultiheadAttentionOptions& options);
  MultiheadAttention(int64_t embed_dim, int64_t num_heads)
      : MultiheadAttention(MultiheadAttentionOptions{embed_dim, num_heads}) {}

  void reset_parameters();
  /// The weights are [batch, heads, queries, keys], without the batch if the inputs have none.
  /// Leaving them out lets attention run as one kernel.
  AttentionResult forward(const Tensor& query, const Tensor& key, const Tensor& value,
                          const AttentionMasks& masks = {}, bool need_weights = true);
  template <class... Arguments>
  auto operator()(const Arguments&... arguments) {
    return call(*this, arguments...);
  }

  MultiheadAttentionOptions options;
  /// Either the first, which stacks the three projections, or the other three.
  const Tensor& in_proj_weight;
  const Tensor& q_proj_weight;
  const Tensor& k_proj_weight;
  const Tensor& v_proj_weight;
  const Tensor& in_proj_bias;
  Child<Linear> out_proj;
};

}  // namespace mezzo::nn
