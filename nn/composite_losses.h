#pragma once

#include "mezzo/ops/loss.h"

/// Losses that are composed of ops, as PyTorch's functions of these names define them. Under
/// autocast they run in float32. A `weight` is optional.
namespace mezzo::nn {

constexpr LossReduction kMeanLoss = LossReduction::kMean;

/// Along the last dimension.
Tensor pairwise_distance(const Tensor& a, const Tensor& b, double p = 2, double eps = 1e-6,
                         bool keepdim = false);

// A `sign` is 1 or -1.
Tensor margin_ranking_loss(const Tensor& a, const Tensor& b, const Tensor& sign, double margin = 0,
                           LossReduction reduction = kMeanLoss);
Tensor hinge_embedding_loss(const Tensor& distance, const Tensor& sign, double margin = 1,
                            LossReduction reduction = kMeanLoss);
Tensor cosine_embedding_loss(const Tensor& a, const Tensor& b, const Tensor& sign,
                             double margin = 0, LossReduction reduction = kMeanLoss);
Tensor soft_margin_loss(const Tensor& x, const Tensor& sign, LossReduction reduction = kMeanLoss);

/// From the anchor's distances. `between` is optional: that of the positive from the negative,
/// which counts in place of the anchor's where it is smaller.
Tensor triplet_loss(const Tensor& to_positive, const Tensor& to_negative, const Tensor& between,
                    double margin = 1, LossReduction reduction = kMeanLoss);

// These take scores [batch, classes] or [classes].
Tensor multi_margin_loss(const Tensor& x, const Tensor& target, int64_t p = 1, double margin = 1,
                         const Tensor& weight = {}, LossReduction reduction = kMeanLoss);
/// Each row of `targets` lists classes, up to its first -1.
Tensor multilabel_margin_loss(const Tensor& x, const Tensor& targets,
                              LossReduction reduction = kMeanLoss);
Tensor multilabel_soft_margin_loss(const Tensor& x, const Tensor& target, const Tensor& weight = {},
                                   LossReduction reduction = kMeanLoss);

// With `full`, these include the terms that do not depend on the prediction.
Tensor gaussian_nll_loss(const Tensor& x, const Tensor& target, const Tensor& variance,
                         bool full = false, double eps = 1e-6, LossReduction reduction = kMeanLoss);
Tensor poisson_nll_loss(const Tensor& x, const Tensor& target, bool log_input = true,
                        bool full = false, double eps = 1e-8, LossReduction reduction = kMeanLoss);

}  // namespace mezzo::nn
