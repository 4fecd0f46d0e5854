#include "mezzo/ops/cross_entropy.h"

#include "mezzo/autograd/higher_order.h"
#include "mezzo/core/copy.h"
#include "mezzo/core/lookup.h"
#include "mezzo/core/views.h"
#include "mezzo/lowering/row_order.h"
#include "mezzo/ops/arithmetic.h"
#include "mezzo/ops/convert.h"
#include "mezzo/ops/op.h"
#include "mezzo/ops/reduction.h"
#include "mezzo/ops/rows.h"
#include "mezzo/ops/softmax.h"

namespace mezzo {
namespace {

const Op kCrossEntropy("cross_entropy", amp::Rule::kFloat32), kNll("nll_loss", amp::Rule::kFloat32);

int class_dim(const Tensor& x) { return x.dim() > 1 ? 1 : 0; }

Shape without_classes(const Tensor& x) {
  Shape shape = x.shape();
  shape.erase(class_dim(x));
  return shape;
}

/// The weight of each class, to be broadcast against `x`.
Operand class_weights(const Tensor& weight, const Tensor& x) {
  if (!weight.defined()) return 1;
  return views::reshape(weight, Shape::filled(x.dim(), 1).with(class_dim(x), weight.numel()));
}

void check_inputs(const Op& op, const Tensor& x, const Tensor& targets,
                  const CrossEntropyOptions& options) {
  op.check_floating(x);
  check_same_device(op.name, {x, targets, options.weight});
  MEZZO_CHECK(x.dim() > 0 && x.size(class_dim(x)) > 0, op.name, ": input ", x.shape(),
              " has no classes");
  MEZZO_CHECK(!options.weight.defined() || options.weight.shape() == Shape{x.size(class_dim(x))},
              op.name, ": weight ", options.weight.shape(), " does not fit the classes of input ",
              x.shape());
  MEZZO_CHECK(!needs_tape({options.weight}), op.name,
              ": the weight cannot have a gradient; detach it");
  MEZZO_CHECK_AS(ValueError, options.label_smoothing >= 0 && options.label_smoothing <= 1, op.name,
                 ": label_smoothing must be from 0 to 1, but is ", options.label_smoothing);
  MEZZO_CHECK_AS(ValueError, options.reduction != LossReduction::kBatchMean, op.name,
                 ": reduction must be 'none', 'mean' or 'sum'");
}

void check_class_targets(const Op& op, const Tensor& x, const Tensor& targets) {
  MEZZO_CHECK(targets.shape() == without_classes(x), op.name, ": input ", x.shape(),
              " needs targets ", without_classes(x), ", but they are ", targets.shape());
  MEZZO_CHECK(targets.dtype() == kInt64, op.name, ": targets must be int64, but are ",
              targets.dtype());
}

/// A reduced loss, and for a mean what it was divided by.
struct Tally {
  Tensor loss, count;
};

/// `losses` are 0 where the target is ignored.
Tally tally(const Tensor& losses, const Tensor& targets, const Operand& weights,
            const CrossEntropyOptions& options, DType dtype) {
  if (options.reduction == LossReduction::kNone) return {cast(losses, dtype)};
  if (options.reduction == LossReduction::kSum) return {sum_to({}, value_of(losses), dtype)};
  // The count comes first and by itself, so that the gradient does not have to wait for the losses.
  const Shape one = Shape::filled(losses.dim(), 1);
  Formula counted = formula(
      [](Expr target, Expr ignored, Expr weight) { return where(target != ignored, weight, 0); },
      targets, options.ignore_index, weights);
  counted.compute = losses.dtype();
  const Tensor count = reduce_to(one, prim::Reduction::kSum, std::move(counted), losses.dtype());
  const auto ratio = [](Expr a, Expr b) { return a / b; };
  const Tensor mean = losses.numel() == 0 ? evaluate(formula(ratio, count, count), dtype)
                                          : reduce_to(one, prim::Reduction::kSum,
                                                      formula(ratio, losses, count), dtype);
  return {views::reshape(mean, {}), count};
}

/// Looks up each target's class, or the first where it is ignored.
prim::Lookup own_classes(const Op& op, const Tensor& targets, int dim, int64_t ignored) {
  return {op.name, dim,
          map([](Expr t, Expr skip) { return where(t == skip, 0, t); }, targets, ignored)};
}

/// What label smoothing gives to a target's own class, and then to each class.
struct Shares {
  double own, each;

  Shares(const CrossEntropyOptions& options, int64_t classes)
      : own(1 - options.label_smoothing),
        each(options.label_smoothing / static_cast<double>(classes)) {}
};

/// The gradient of a matrix of logits. What belongs to a row is held as a column.
struct LogitGradient {
  Saved logits, targets, weights;
  Tensor peaks, log_sums, own_weights, count;
  int64_t ignored;
  Shares shares;

  Tensor operator()(const Tensor& dlosses) const {
    const Tensor x = logits.get(), all_weights = weights.get();
    Formula values{nullptr,
                   peaks.dtype(),
                   {x, peaks, log_sums, Operand::coordinate(1), targets.get(), ignored, dlosses,
                    Operand::optional(count, 1), Operand::optional(own_weights, 1)}};
    const auto plain = [](Expr logit, Expr peak, Expr log_sum, Expr column, Expr target, Expr skip,
                          Expr g, Expr n, Expr own_weight) {
      return prim::CrossEntropy::kGradient(logit, peak, log_sum, column, target, skip,
                                           g / n * own_weight);
    };
    const auto smoothed = [](Expr logit, Expr peak, Expr log_sum, Expr column, Expr target,
                             Expr skip, Expr g, Expr n, Expr own_weight, Expr weight, Expr total,
                             Expr own, Expr each) {
      const Expr chance = exp(logit - peak - log_sum);
      const Expr slope =
          (chance - (column == target)) * (own * own_weight) + each * (chance * total - weight);
      return where(target == skip, 0, slope * (g / n));
    };
    values.program = shares.each > 0 ? &program_of(smoothed) : &program_of(plain);
    if (shares.each > 0) {
      const Operand total = all_weights.defined()
                                ? Operand(sum_to({}, value_of(all_weights), peaks.dtype()))
                                : Operand(x.size(1));
      values.operands.insert(values.operands.end(),
                             {Operand::optional(all_weights, 1), total, shares.own, shares.each});
    }
    // Float32 tells class numbers apart only up to 2^24.
    if (x.size(1) > (1 << 24)) values.compute = kFloat64;
    Tensor result = empty(x.shape(), x.dtype(), x.device());
    store(result, std::move(values));
    return result;
  }
};

Tensor fused_cross_entropy(const Tensor& logits, const Tensor& targets,
                           const CrossEntropyOptions& options, DType dtype) {
  const int dim = class_dim(logits);
  const RowOrder order(logits.layout(), dim);
  const DType wide = compute_type(logits.dtype());
  const Shares shares(options, logits.size(dim));
  const auto column = [](const Tensor& x) { return views::unsqueeze(x, 1); };
  const auto by_row = [=](const Tensor& x) { return order.matrix(views::unsqueeze(x, dim)); };

  const Tensor matrix = order.matrix(logits), classes = packed(by_row(targets));
  const Tensor weights = options.weight.defined() ? packed(options.weight, wide) : Tensor();
  prim::CrossEntropy pass{matrix.stride(1) == 1 ? matrix : packed(matrix),
                          views::select(classes, 1, 0), options.ignore_index};
  for (Tensor* output : {&pass.losses, &pass.peaks, &pass.log_sums})
    *output = empty({matrix.size(0)}, wide, logits.device());
  if (shares.each > 0) {
    pass.spreads = empty_like(pass.losses);
    pass.weights = weights;
  }
  dispatch(pass);

  const Tensor own_weights =
      weights.defined()
          ? gathered(column(weights), own_classes(kCrossEntropy, classes, 0, options.ignore_index))
          : Tensor();
  Tensor losses = column(pass.losses);
  if (weights.defined() || shares.each > 0) {
    const auto mix = [](Expr loss, Expr w, Expr spread, Expr a, Expr b) {
      return a * w * loss + b * spread;
    };
    losses =
        map(mix, losses, Operand::optional(own_weights, 1),
            shares.each > 0 ? Operand(column(pass.spreads)) : Operand(0), shares.own, shares.each);
  }
  const Tally total = tally(losses, classes, Operand::optional(own_weights, 1), options, dtype);
  const bool is_reduced = options.reduction != LossReduction::kNone;

  const LogitGradient gradient{save(pass.logits),  save(classes),         save(weights),
                               column(pass.peaks), column(pass.log_sums), own_weights,
                               total.count,        options.ignore_index,  shares};
  return record(kCrossEntropy.name,
                is_reduced ? total.loss : packed(views::select(order.restored(total.loss), dim, 0)),
                {logits}, [=](const Tensor& grad) {
                  if (!autograd::tape_backward())
                    return order.restored(gradient(is_reduced ? grad : by_row(grad)));
                  const Tensor x = order.restored(gradient.logits.get());
                  return autograd::composite_gradient(x, grad, [&](const Tensor& scores) {
                    const Tensor rows = order.restored(gradient.targets.get());
                    return nll_loss(log_softmax(scores, dim, wide), views::select(rows, dim, 0),
                                    options);
                  });
                });
}

/// A gather forwards and a scatter backwards, as it would be if written out by hand, so a captured
/// step knows both ways of writing it.
Tensor negative_log_likelihood(const Tensor& x, const Tensor& targets,
                               const CrossEntropyOptions& options) {
  const int dim = class_dim(x);
  const DType wide = compute_type(x.dtype());
  const Tensor classes = views::unsqueeze(targets, dim);
  const int64_t ignored = options.ignore_index;
  const Shares shares(options, x.size(dim));
  const Operand weights = class_weights(options.weight, x);

  const prim::Lookup lookup = own_classes(kNll, classes, dim, ignored);
  const Operand own_weights =
      weights.is_tensor() ? gathered(views::expand(weights.tensor, x.shape()), lookup) : weights;
  Operand spread = 0;
  if (shares.each > 0)
    spread = sums_to(classes.shape(), formula([](Expr v, Expr w) { return v * w; }, x, weights))[0];
  const auto loss_of = [](Expr picked, Expr w, Expr all, Expr t, Expr skip, Expr a, Expr b) {
    return where(t == skip, 0, -(a * w * picked + b * all));
  };
  const Tensor losses = evaluate(formula(loss_of, gathered(x, lookup), own_weights, spread, classes,
                                         ignored, shares.own, shares.each),
                                 wide);
  const auto [loss, count] = tally(losses, classes, own_weights, options, kNll.dtype_for(x));

  const auto backward = [=, count = count, classes = save(classes), weights = save(weights.tensor),
                         shape = x.shape(), strides = strides_like(x.shape(), x.strides()),
                         x_type = x.dtype()](const Tensor& grad) {
    const auto slopes = [&](const Operand& of_classes, double share) {
      const auto slope = [](Expr g, Expr n, Expr w, Expr t, Expr skip, Expr a) {
        return where(t == skip, 0, -a * w * (g / n));
      };
      Formula values =
          formula(slope, grad.dim() > 0 ? views::unsqueeze(grad, dim) : grad,
                  Operand::optional(count, 1), of_classes, classes.get(), ignored, share);
      values.compute = wide;
      return values;
    };
    Tensor result = empty_strided(shape, strides, x_type, grad.device());
    store(result,
          shares.each > 0 ? slopes(Operand::optional(weights.get(), 1), shares.each) : value_of(0));
    dispatch(prim::Scatter{result, lookup,
                           evaluate(slopes(own_weights, shares.own + shares.each), x_type)});
    return result;
  };
  const auto forward = [=](const Tensor& other) {
    return negative_log_likelihood(other, targets, options);
  };
  return record(kNll.name, loss.dim() > 0 ? views::reshape(loss, targets.shape()) : loss, {x},
                autograd::linear_backward(backward, forward));
}

Tensor soft_cross_entropy(const Tensor& log_probabilities, const Tensor& targets,
                          const CrossEntropyOptions& options) {
  MEZZO_CHECK(
      options.ignore_index < 0,
      "cross_entropy: ignore_index is for class numbers, but the targets are probabilities");
  const int dim = class_dim(targets);
  const double smoothing = options.label_smoothing;
  Tensor shares = to(targets, log_probabilities.dtype());
  if (smoothing > 0)
    shares = shares * (1 - smoothing) + smoothing / static_cast<double>(targets.size(dim));
  if (options.weight.defined()) shares = shares * class_weights(options.weight, targets);
  Tensor losses = -sum(log_probabilities * shares, {dim});
  if (options.reduction == LossReduction::kNone) return losses;
  return options.reduction == LossReduction::kSum ? sum(losses) : mean(losses);
}

}  // namespace

Tensor cross_entropy(const Tensor& logits, const Tensor& targets,
                     const CrossEntropyOptions& options) {
  check_inputs(kCrossEntropy, logits, targets, options);
  const DType dtype = kCrossEntropy.dtype_for(logits);
  if (is_floating(targets.dtype()) && targets.shape() == logits.shape()) {
    const Tensor log_probabilities = log_softmax(logits, class_dim(logits), compute_type(dtype));
    return to(soft_cross_entropy(log_probabilities, targets, options), dtype);
  }
  check_class_targets(kCrossEntropy, logits, targets);
  return fused_cross_entropy(logits, targets, options, dtype);
}

Tensor nll_loss(const Tensor& log_probabilities, const Tensor& targets,
                const CrossEntropyOptions& options) {
  check_inputs(kNll, log_probabilities, targets, options);
  check_class_targets(kNll, log_probabilities, targets);
  return negative_log_likelihood(log_probabilities, targets, options);
}

}  // namespace mezzo
