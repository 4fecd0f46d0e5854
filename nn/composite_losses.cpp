#include "mezzo/nn/composite_losses.h"

#include <cmath>
#include <numbers>

#include "mezzo/amp/autocast.h"
#include "mezzo/ops/ops.h"
#include "mezzo/ops/require.h"

namespace mezzo::nn {
namespace {

constexpr double kTwoPi = 2 * std::numbers::pi;

Tensor loss_input(const Tensor& x) {
  return x.to(amp::apply_rule(amp::Rule::kFloat32, x.dtype(), x.device()));
}

Tensor reduced_loss(const char* op, const Tensor& losses, LossReduction reduction) {
  MEZZO_CHECK_AS(ValueError, reduction != LossReduction::kBatchMean, op,
                 ": the reduction 'batchmean' is only for kl_div");
  if (reduction == LossReduction::kNone) return losses;
  return reduction == LossReduction::kSum ? sum(losses) : mean(losses);
}

Tensor hinge(const Tensor& x) { return clamp(x, 0); }

void check_scores(const char* op, const Tensor& x, const Tensor& target, const Shape& expected) {
  MEZZO_CHECK(x.dim() <= 2 && x.numel() > 0 && target.numel() == expected.numel() &&
                  target.dtype() == kInt64,
              op, ": expected scores [batch, classes] or [classes] with int64 targets ", expected,
              ", but got ", x.shape(), " and ", describe(target));
}

Tensor as_score_rows(const Tensor& x) { return reshape(x, {-1, x.dim() == 0 ? 1 : x.size(-1)}); }

}  // namespace

Tensor pairwise_distance(const Tensor& a, const Tensor& b, double p, double eps, bool keepdim) {
  return vector_norm(a - b + eps, p, {-1}, keepdim);
}

Tensor margin_ranking_loss(const Tensor& a, const Tensor& b, const Tensor& sign, double margin,
                           LossReduction reduction) {
  constexpr const char* kOp = "margin_ranking_loss";
  MEZZO_CHECK(a.dim() == b.dim() && a.dim() == sign.dim(), kOp,
              ": the inputs and the target must have one rank, but are ", a.shape(), ", ",
              b.shape(), " and ", sign.shape());
  return reduced_loss(kOp, hinge(margin - sign * (loss_input(a) - loss_input(b))), reduction);
}

Tensor hinge_embedding_loss(const Tensor& distance, const Tensor& sign, double margin,
                            LossReduction reduction) {
  const Tensor x = loss_input(distance);
  return reduced_loss("hinge_embedding_loss",
                      where(sign != 1, hinge(margin - x), 0) + where(sign != -1, x, 0), reduction);
}

Tensor cosine_embedding_loss(const Tensor& a, const Tensor& b, const Tensor& sign, double margin,
                             LossReduction reduction) {
  constexpr const char* kOp = "cosine_embedding_loss";
  MEZZO_CHECK(sign.dim() <= 1 && a.dim() == sign.dim() + 1 && b.dim() == a.dim(), kOp,
              ": expected vectors with a target for each pair, but got ", a.shape(), ", ",
              b.shape(), " and ", sign.shape());
  const Tensor x = loss_input(a), y = loss_input(b);
  const auto squared_norm = [](const Tensor& v) { return sum(v * v, {-1}) + 1e-12; };
  const Tensor cosine = sum(x * y, {-1}) / sqrt(squared_norm(x) * squared_norm(y));
  return reduced_loss(
      kOp, where(sign == 1, 1 - cosine, 0) + where(sign == -1, hinge(cosine - margin), 0),
      reduction);
}

Tensor soft_margin_loss(const Tensor& x, const Tensor& sign, LossReduction reduction) {
  return reduced_loss("soft_margin_loss", -logsigmoid(sign * loss_input(x)), reduction);
}

Tensor triplet_loss(const Tensor& to_positive, const Tensor& to_negative, const Tensor& between,
                    double margin, LossReduction reduction) {
  constexpr const char* kOp = "triplet_margin_loss";
  MEZZO_CHECK_AS(ValueError, margin > 0, kOp, ": margin must be positive, but is ", margin);
  const Tensor nearest = between.defined() ? minimum(to_negative, between) : to_negative;
  return reduced_loss(kOp, hinge(margin + loss_input(to_positive) - nearest), reduction);
}

Tensor multi_margin_loss(const Tensor& x, const Tensor& target, int64_t p, double margin,
                         const Tensor& weight, LossReduction reduction) {
  constexpr const char* kOp = "multi_margin_loss";
  MEZZO_CHECK_AS(ValueError, p == 1 || p == 2, kOp, ": p must be 1 or 2, but is ", p);
  check_scores(kOp, x, target, x.dim() == 2 ? Shape{x.size(0)} : Shape{});
  const Tensor scores = as_score_rows(loss_input(x)), right = reshape(target, {-1, 1});
  const Tensor gaps = relu(margin - gather(scores, 1, right) + scores);
  Tensor losses = mean(scatter(p == 2 ? gaps * gaps : gaps, 1, right, 0), {1});
  if (weight.defined()) losses = losses * index_select(weight, 0, select(right, 1, 0));
  return reduced_loss(kOp, target.dim() == 0 ? select(losses, 0, 0) : losses, reduction);
}

Tensor multilabel_margin_loss(const Tensor& x, const Tensor& targets, LossReduction reduction) {
  constexpr const char* kOp = "multilabel_margin_loss";
  check_scores(kOp, x, targets, x.shape());
  const Tensor scores = as_score_rows(loss_input(x)), listed = as_score_rows(targets);
  const Tensor counts = cumsum(listed < 0, 1) == 0, classes = where(counts, listed, 0);
  const Tensor is_other = scatter_add(zeros_like(listed), 1, classes, counts.to(kInt64)) == 0;
  // For each listed class and each other one.
  const Tensor gaps = relu(1 - gather(scores, 1, classes).unsqueeze(2) + scores.unsqueeze(1));
  const Tensor losses =
      sum(where(counts.unsqueeze(2) & is_other.unsqueeze(1), gaps, 0), {1, 2}) / scores.size(1);
  return reduced_loss(kOp, x.dim() < 2 ? select(losses, 0, 0) : losses, reduction);
}

Tensor multilabel_soft_margin_loss(const Tensor& x, const Tensor& target, const Tensor& weight,
                                   LossReduction reduction) {
  const Tensor scores = loss_input(x);
  const Tensor each = -(target * logsigmoid(scores) + (1 - target) * logsigmoid(-scores));
  return reduced_loss("multilabel_soft_margin_loss",
                      mean(weight.defined() ? each * weight : each, {-1}), reduction);
}

Tensor gaussian_nll_loss(const Tensor& x, const Tensor& target, const Tensor& variance, bool full,
                         double eps, LossReduction reduction) {
  constexpr const char* kOp = "gaussian_nll_loss";
  Tensor spread = loss_input(variance);
  if (spread.dim() == x.dim() - 1) spread = spread.unsqueeze(-1);
  MEZZO_CHECK_AS(ValueError, broadcasts_to(spread.shape(), x.shape()), kOp, ": var ",
                 variance.shape(), " does not fit the input ", x.shape());
  require_all(~(spread < 0), "gaussian_nll_loss: a variance is negative");
  // The limit does not stop the gradient.
  spread = where(spread < eps, spread - spread.detach() + eps, spread);
  const Tensor losses = (log(spread) + square(loss_input(x) - target) / spread) / 2;
  return reduced_loss(kOp, full ? losses + std::log(kTwoPi) / 2 : losses, reduction);
}

Tensor poisson_nll_loss(const Tensor& x, const Tensor& target, bool log_input, bool full,
                        double eps, LossReduction reduction) {
  const Tensor rate = loss_input(x);
  Tensor losses = log_input ? exp(rate) - target * rate : rate - target * log(rate + eps);
  if (full) {
    // Stirling's approximation of log(target!).
    const Tensor n = where(target > 1, target, 1).to(losses.dtype());
    losses = losses + where(target > 1, n * log(n) - n + log(kTwoPi * n) / 2, 0);
  }
  return reduced_loss("poisson_nll_loss", losses, reduction);
}

}  // namespace mezzo::nn
