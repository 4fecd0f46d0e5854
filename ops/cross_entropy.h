#pragma once

#include "mezzo/ops/loss.h"

/// Losses over classes. The input is [classes], or [batch, classes, ...]; int64 targets have its
/// shape without the classes.
namespace mezzo {

struct CrossEntropyOptions {
  int64_t ignore_index = -100;
  LossReduction reduction = LossReduction::kMean;
  /// Optional, one for each class. A mean then divides by the sum of the targets' weights.
  Tensor weight;
  /// The share of each target that is spread evenly over all classes.
  double label_smoothing = 0;
};

/// `targets` may instead be probabilities of the logits' shape. With class numbers, the logits are
/// read in their own dtype, and no softmax is stored.
Tensor cross_entropy(const Tensor& logits, const Tensor& targets,
                     const CrossEntropyOptions& options = {});

/// The same, for inputs that have been through `log_softmax`.
Tensor nll_loss(const Tensor& log_probabilities, const Tensor& targets,
                const CrossEntropyOptions& options = {});

}  // namespace mezzo
