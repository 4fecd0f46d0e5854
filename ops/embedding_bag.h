#pragma once

#include <string>

#include "mezzo/core/tensor.h"

namespace mezzo {

struct EmbeddingBagOptions {
  /// For a vector of indices: where each bag starts. Each row of a matrix is a bag.
  Tensor offsets;
  /// "sum", "mean" or "max".
  std::string mode = "mean";
  /// Optional factors for "sum", of the shape of the indices.
  Tensor per_sample_weights;
  /// Whether `offsets` ends with the end of the last bag.
  bool include_last_offset = false;
  /// A row that is left out of every bag.
  std::optional<int64_t> padding_idx;
};

/// Reduces the rows of `weight` that each bag names. An empty bag gives zeros.
Tensor embedding_bag(const Tensor& indices, const Tensor& weight,
                     const EmbeddingBagOptions& options = {});

}  // namespace mezzo
