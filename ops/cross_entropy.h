#pragma once

#include "mezzo/core/tensor.h"

namespace mezzo {

enum class LossReduction : uint8_t { kNone, kMean, kSum };

struct CrossEntropyOptions {
  int64_t ignore_index = -100;
  LossReduction reduction = LossReduction::kMean;
};

/// For logits [rows, classes] and int64 targets [rows]. Each pass reads the logits once, in their
/// own dtype; no softmax is stored.
Tensor cross_entropy(const Tensor& logits, const Tensor& targets,
                     const CrossEntropyOptions& options = {});

}  // namespace mezzo
