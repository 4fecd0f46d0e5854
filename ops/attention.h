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

inline Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key,
                                           const Tensor& value,
                                           const AttentionOptions& options = {}) {
  return attend(query, key, value, options).output;
}

}  // namespace mezzo
