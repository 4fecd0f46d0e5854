#pragma once

#include "mezzo/ops/loss.h"

namespace mezzo {

struct CtcOptions {
  int64_t blank = 0;
  /// A mean first divides each loss by the length of its target.
  LossReduction reduction = LossReduction::kMean;
  /// Whether a target that cannot be aligned with its input gives 0, and not infinity.
  bool zero_infinity = false;
};

/// Connectionist temporal classification (Graves, Fernández, Gomez and Schmidhuber, 2006), of
/// [time, batch, classes] from `log_softmax`. The targets are a padded [batch, longest], or lie end
/// to end in a vector, which waits for the device. The batch is optional.
Tensor ctc_loss(const Tensor& log_probabilities, const Tensor& targets, const Tensor& input_lengths,
                const Tensor& target_lengths, const CtcOptions& options = {});

}  // namespace mezzo
