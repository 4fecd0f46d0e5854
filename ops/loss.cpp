#include "mezzo/ops/loss.h"

#include "mezzo/autograd/higher_order.h"
#include "mezzo/core/dispatch.h"
#include "mezzo/core/map.h"
#include "mezzo/ops/op.h"

namespace mezzo {
namespace {

/// A loss that is one expression of the input, the target and a setting, times a weight.
class PointwiseLoss : public Op {
 public:
  /// Returns the loss, and its derivatives by the input and by the target.
  using Definition = std::array<Expr, 3> (*)(Expr x, Expr y, Expr setting);

  PointwiseLoss(const char* name, Definition definition) : Op(name, amp::Rule::kFloat32) {
    const auto terms = definition(Expr::input(0), Expr::input(1), Expr::input(2));
    const Expr weight = Expr::input(3), grad = Expr::input(4) * Expr::input(5);
    for (size_t i = 0; i < terms.size(); ++i) {
      const Expr weighted = terms[i] * (i == 0 ? weight : weight * grad);
      programs_[i] = &Program::compile({&weighted, 1});
    }
  }

  Tensor operator()(const Tensor& x, const Tensor& y, LossReduction reduction,
                    const Operand& setting = 0, const Tensor& weight = {}) const {
    const Shape shape = checked_shape(x, y, {setting.tensor, weight});
    const DType promoted = promote_types(x.dtype(), y.dtype());
    const DType dtype = dtype_for(promoted, x.device()), wide = compute_type(dtype);
    int64_t count = reduction == LossReduction::kMean ? shape.numel() : 1;
    if (reduction == LossReduction::kBatchMean && x.dim() > 0) count = x.size(0);
    const double scale = 1 / static_cast<double>(count);

    Formula values{programs_[0], wide, {x, y, setting, Operand::optional(weight, 1)}};
    const Tensor loss = reduction == LossReduction::kNone
                            ? evaluate(std::move(values), dtype)
                            : reduce_to({}, prim::Reduction::kSum, std::move(values), dtype, scale);
    const auto backward = [this, wide, scale, number = setting.scalar,
                           saved =
                               std::array{save(x), save(y), save(setting.tensor), save(weight)}](
                              const Tensor& grad, const Needs& needs) {
      const bool taped = autograd::tape_backward();
      const Operands operands{taped ? autograd::as_input(0, saved[0].get()) : saved[0].get(),
                              taped ? autograd::as_input(1, saved[1].get()) : saved[1].get(),
                              Operand::optional(saved[2].get(), number),
                              Operand::optional(saved[3].get(), 1),
                              grad,
                              scale};
      Tensors grads(2);
      for (int i : {0, 1}) {
        const Tensor& input = operands[i].tensor;
        if (!needs[i]) continue;
        const Formula slopes{programs_[i + 1], wide, operands};
        grads[i] = taped ? autograd::taped_sum(input.shape(), slopes)
                         : sum_to(input.shape(), slopes, input.dtype());
      }
      return grads;
    };
    return record(name, loss, {x, y}, backward);
  }

 private:
  Shape checked_shape(const Tensor& x, const Tensor& y,
                      std::initializer_list<Tensor> weights) const {
    check_floating(x);
    check_same_device(name, {x, y});
    const Shape shape = broadcast_shapes(name, x.shape(), y.shape());
    MEZZO_CHECK(!needs_tape(weights), name, ": a weight cannot have a gradient; detach it");
    for (const Tensor& weight : weights) {
      if (!weight.defined()) continue;
      check_same_device(name, {x, weight});
      MEZZO_CHECK(broadcasts_to(weight.shape(), shape), name, ": a weight ", weight.shape(),
                  " does not broadcast to the input, ", shape);
    }
    return shape;
  }

  std::array<const Program*, 3> programs_{};
};

std::array<Expr, 3> of_difference(const Expr& loss, const Expr& slope) {
  return {loss, slope, -slope};
}

const PointwiseLoss kMse("mse_loss", [](Expr x, Expr y, Expr) {
  return of_difference((x - y) * (x - y), 2 * (x - y));
});

const PointwiseLoss kSmoothL1("smooth_l1_loss", [](Expr x, Expr y, Expr beta) {
  const Expr d = x - y, near = abs(d) < beta;
  return of_difference(where(near, 0.5 * d * d / beta, abs(d) - 0.5 * beta),
                       where(near, d / beta, sign(d)));
});

const PointwiseLoss kL1("l1_loss", [](Expr x, Expr y, Expr) {
  return of_difference(abs(x - y), sign(x - y));
});

const PointwiseLoss kHuber("huber_loss", [](Expr x, Expr y, Expr delta) {
  const Expr d = x - y, clipped = minimum(maximum(d, -delta), delta);
  return of_difference(clipped * (d - 0.5 * clipped), clipped);
});

// The floors are PyTorch's, and keep a probability of exactly 0 or 1 finite.
const PointwiseLoss kBinary("binary_cross_entropy", [](Expr p, Expr y, Expr) {
  const Expr log_yes = maximum(log(p), -100), log_no = maximum(log1p(-p), -100);
  return std::array{(y - 1) * log_no - y * log_yes, (p - y) / maximum(p * (1 - p), 1e-12),
                    log_no - log_yes};
});

const PointwiseLoss kBinaryLogits("binary_cross_entropy_with_logits", [](Expr x, Expr y,
                                                                         Expr positive) {
  const Expr tail = log1p(exp(-abs(x)));
  const Expr if_yes = positive * (maximum(-x, 0) + tail), if_no = maximum(x, 0) + tail;
  return std::array{y * if_yes + (1 - y) * if_no, (1 - y) * sigmoid(x) - y * positive * sigmoid(-x),
                    if_yes - if_no};
});

const PointwiseLoss kKlDiv("kl_div", [](Expr x, Expr y, Expr is_log) {
  const Expr p = where(is_log, exp(y), y), excess = where(is_log, y, log(y)) - x;
  return std::array{where(p == 0, 0, p * excess), -p,
                    where(p == 0, 0, (excess + 1) * where(is_log, p, 1))};
});

void check_reduction(const Op& op, LossReduction reduction) {
  MEZZO_CHECK_AS(ValueError, reduction != LossReduction::kBatchMean, op.name,
                 ": the reduction 'batchmean' is only for kl_div");
}

Tensor regression(const PointwiseLoss& loss, const Tensor& x, const Tensor& y,
                  LossReduction reduction, double setting = 0) {
  check_reduction(loss, reduction);
  Tensor result = loss(x, y, reduction, setting);
  if (x.shape() != y.shape()) {
    warn(concat(loss.name, ": input ", x.shape(), " and target ", y.shape(),
                " are broadcast against each other, which is seldom meant"));
  }
  return result;
}

void check_binary(const Op& op, const Tensor& x, const Tensor& y, LossReduction reduction) {
  check_reduction(op, reduction);
  MEZZO_CHECK_AS(ValueError, x.shape() == y.shape(), op.name, ": input ", x.shape(), " and target ",
                 y.shape(), " must have one shape");
}

}  // namespace

Tensor mse_loss(const Tensor& x, const Tensor& target, LossReduction reduction) {
  return regression(kMse, x, target, reduction);
}

Tensor l1_loss(const Tensor& x, const Tensor& target, LossReduction reduction) {
  return regression(kL1, x, target, reduction);
}

Tensor smooth_l1_loss(const Tensor& x, const Tensor& target, LossReduction reduction, double beta) {
  MEZZO_CHECK_AS(ValueError, beta >= 0, "smooth_l1_loss: beta must not be negative, but is ", beta);
  return regression(kSmoothL1, x, target, reduction, beta);
}

Tensor huber_loss(const Tensor& x, const Tensor& target, LossReduction reduction, double delta) {
  MEZZO_CHECK_AS(ValueError, delta > 0, "huber_loss: delta must be positive, but is ", delta);
  return regression(kHuber, x, target, reduction, delta);
}

Tensor binary_cross_entropy(const Tensor& probabilities, const Tensor& target, const Tensor& weight,
                            LossReduction reduction) {
  check_binary(kBinary, probabilities, target, reduction);
  Tensor loss = kBinary(probabilities, target, reduction, 0, weight);
  // NaN passes, so that a loss scaler sees the overflow and skips the step.
  const auto possible = [](Expr p, Expr y) { return !(minimum(p, y) < 0 || maximum(p, y) > 1); };
  dispatch(prim::Assert{
      reduce_to({}, prim::Reduction::kProduct, formula(possible, probabilities, target), kBool),
      "binary_cross_entropy: inputs and targets must be from 0 to 1"});
  return loss;
}

Tensor binary_cross_entropy_with_logits(const Tensor& logits, const Tensor& target,
                                        const Tensor& weight, LossReduction reduction,
                                        const Tensor& pos_weight) {
  check_binary(kBinaryLogits, logits, target, reduction);
  return kBinaryLogits(logits, target, reduction, Operand::optional(pos_weight, 1), weight);
}

Tensor kl_div(const Tensor& log_probabilities, const Tensor& target, LossReduction reduction,
              bool log_target) {
  return kKlDiv(log_probabilities, target, reduction, log_target);
}

}  // namespace mezzo
