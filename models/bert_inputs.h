#pragma once

#include "mezzo/ops/attention.h"

namespace mezzo::models {

/// A batch: padded, with tensors of [batch, length], or packed, with tensors of [tokens].
struct BertInputs {
  Tensor input_ids;
  /// Optional, for a padded batch: 0 hides a token.
  Tensor attention_mask;
  /// Optional; by default 0.
  Tensor token_type_ids;
  /// Optional for a padded batch, in which they count from 0 by default.
  Tensor position_ids;
  /// Where the sentences of a packed batch lie.
  Packing packing;

  bool is_packed() const { return packing.starts.defined(); }
  auto tensors() {
    return std::tie(input_ids, attention_mask, token_type_ids, position_ids, packing.starts);
  }
};

/// The label of a token that the masked-word loss passes over.
inline constexpr int64_t kNoLabel = -100;

using Sentences = std::vector<std::vector<int64_t>>;

/// Rounds a count up to one of four sizes in each doubling, so that a captured step sees few
/// shapes.
int64_t bucket_for(int64_t count);

/// Sets sentences end to end, and fills up to their bucket with `filler`.
Tensor end_to_end(const Sentences& sentences, int64_t filler, Device device);

/// A batch without padding. `token_type_ids` may be empty.
BertInputs pack(const Sentences& input_ids, const Sentences& token_type_ids = {},
                Device device = kCPU);

}  // namespace mezzo::models
