#pragma once

#include <tuple>

#include "mezzo/core/tensor.h"

namespace mezzo {

struct AttentionOptions {
  /// Optional, and broadcast to [..., queries, keys]: true where a key is visible, or
  /// floating-point numbers that are added to the scores.
  Tensor attn_mask;
  double dropout_p = 0;
  /// Hides from query i all keys after key i.
  bool is_causal = false;
  /// By default 1 / sqrt(features).
  std::optional<double> scale;
  /// Lets consecutive query heads, in dimension -3, share a head of keys and values.
  bool enable_gqa = false;
};

struct AttentionResult {
  Tensor output;
  /// [..., queries, keys], after dropout.
  Tensor weights;

  auto tensors() { return std::tie(output, weights); }
};

/// softmax(query key' scale + mask) value, for [..., length, features] tensors. Scores stay in at
/// least float32. A query that sees no key gives zeros.
AttentionResult attend(const Tensor& query, const Tensor& key, const Tensor& value,
                       const AttentionOptions& options = {});

/// The output of `attend`, from one fused kernel where the device has one.
Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                    const AttentionOptions& options = {});

/// Sequences that lie end to end, without padding.
struct Packing {
  /// int32 [sequences + 1]: 0, and then where each sequence ends. Any tokens after the last are in
  /// no sequence.
  Tensor starts;
  /// No sequence is longer. Like the shapes, it is fixed in a captured step.
  int64_t longest = 0;
};

/// Attention within each packed sequence, for [tokens, heads, features] tensors of one shape. A
/// place in no sequence gives zeros. There can be no mask.
Tensor packed_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                        const Packing& packing, const AttentionOptions& options = {});

}  // namespace mezzo
