#pragma once

#include "mezzo/core/tensor.h"

namespace mezzo {

using Lengths = std::vector<int64_t>;

/// A batch of sequences without its padding, laid out as in PyTorch.
struct PackedSequence {
  /// The first element of each sequence, longest first; then the second of each that has one...
  Tensor data;
  /// How many sequences reach each step.
  std::vector<int64_t> batch_sizes;
  /// The sequences' places in the batch, longest first. Empty if that is the batch's own order.
  std::vector<int64_t> sorted_indices;
};

struct PaddedSequences {
  /// [steps, batch, ...], or [batch, steps, ...].
  Tensor data;
  Lengths lengths;
};

/// With `enforce_sorted`, `lengths` must not increase.
PackedSequence pack_padded_sequence(const Tensor& input, const Lengths& lengths,
                                    bool batch_first = false, bool enforce_sorted = true);
/// The inverse, with as many steps as the longest sequence has, or `total_length`.
PaddedSequences pad_packed_sequence(const PackedSequence& sequence, bool batch_first = false,
                                    Scalar padding_value = 0,
                                    std::optional<int64_t> total_length = {});
/// Packs `padded` [steps, batch, ...] in the way of `model`.
PackedSequence pack_like(const Tensor& padded, const PackedSequence& model);

/// Stacks sequences [length, ...] of any lengths, each padded at its end or at its start.
Tensor pad_sequence(const Tensors& sequences, bool batch_first = false, Scalar padding_value = 0,
                    bool pad_left = false);
PackedSequence pack_sequence(const Tensors& sequences, bool enforce_sorted = true);

}  // namespace mezzo
