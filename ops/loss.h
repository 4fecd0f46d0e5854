#pragma once

#include "mezzo/core/tensor.h"

/// Losses that compare element with element. Each reads its inputs once, in their own dtypes, and
/// under autocast returns float32. Weights are optional, and are broadcast.
namespace mezzo {

/// kBatchMean, the sum over the size of the first dimension, is for `kl_div` alone.
enum class LossReduction : uint8_t { kNone, kMean, kSum, kBatchMean };

Tensor mse_loss(const Tensor& x, const Tensor& target,
                LossReduction reduction = LossReduction::kMean);
Tensor l1_loss(const Tensor& x, const Tensor& target,
               LossReduction reduction = LossReduction::kMean);
Tensor smooth_l1_loss(const Tensor& x, const Tensor& target,
                      LossReduction reduction = LossReduction::kMean, double beta = 1);
Tensor huber_loss(const Tensor& x, const Tensor& target,
                  LossReduction reduction = LossReduction::kMean, double delta = 1);

Tensor binary_cross_entropy(const Tensor& probabilities, const Tensor& target,
                            const Tensor& weight = {},
                            LossReduction reduction = LossReduction::kMean);
Tensor binary_cross_entropy_with_logits(const Tensor& logits, const Tensor& target,
                                        const Tensor& weight = {},
                                        LossReduction reduction = LossReduction::kMean,
                                        const Tensor& pos_weight = {});

Tensor kl_div(const Tensor& log_probabilities, const Tensor& target,
              LossReduction reduction = LossReduction::kMean, bool log_target = false);

}  // namespace mezzo
