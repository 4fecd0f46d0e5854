#include "mezzo/ops/cross_entropy.h"

#include "mezzo/core/copy.h"
#include "mezzo/core/lookup.h"
#include "mezzo/core/views.h"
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

/// For a formula that compares class numbers, which float32 holds only up to 2^24.
Formula telling_classes_apart(Formula values, int64_t classes) {
  if (classes > (1 << 24)) values.compute = kFloat64;
  return values;
}

Tensor fused_cross_entropy(const Tensor& logits, const Tensor& targets,
                           const CrossEntropyOptions& options, DType dtype) {
  prim::CrossEntropy pass{logits.stride(1) == 1 ? logits : packed(logits), packed(targets),
                          options.ignore_index};
  for (Tensor* output : {&pass.losses, &pass.peaks, &pass.log_sums})
    *output = empty(targets.shape(), compute_type(logits.dtype()), logits.device());
  dispatch(pass);
  const Tally total = tally(pass.losses, pass.targets, 1, options, dtype);

  const auto backward = [ignored = options.ignore_index, count = total.count,
                         logits = save(pass.logits), targets = save(pass.targets),
                         peaks = pass.peaks, log_sums = pass.log_sums](const Tensor& grad) {
    const auto softmax_less_one_hot = [](Expr logit, Expr peak, Expr log_sum, Expr column,
                                         Expr target, Expr ignore_index, Expr g, Expr rows) {
      return prim::CrossEntropy::kGradient(logit, peak, log_sum, column, target, ignore_index,
                                           g / rows);
    };
    const auto by_row = [](const Tensor& x) { return views::unsqueeze(x, x.dim()); };
    Formula values = formula(softmax_less_one_hot, logits.get(), by_row(peaks), by_row(log_sums),
                             Operand::coordinate(1), by_row(targets.get()), ignored, by_row(grad),
                             Operand::optional(count, 1));
    return evaluate(telling_classes_apart(std::move(values), logits.get().size(1)),
                    logits.get().dtype());
  };
  return record(kCrossEntropy.name, total.loss, {logits}, backward);
}

Tensor negative_log_likelihood(const Op& op, const Tensor& x, const Tensor& targets,
                               const CrossEntropyOptions& options, DType dtype) {
  const int dim = class_dim(x);
  const DType wide = compute_type(x.dtype());
  const Tensor classes = views::unsqueeze(targets, dim);
  const int64_t ignored = options.ignore_index;
  const double own = 1 - options.label_smoothing,
               each = options.label_smoothing / static_cast<double>(x.size(dim));
  const Operand weights = class_weights(options.weight, x);

  const prim::Lookup lookup{
      op.name, dim,
      map([](Expr t, Expr skip) { return where(t == skip, 0, t); }, classes, ignored)};
  const Operand own_weights =
      weights.is_tensor() ? gathered(views::expand(weights.tensor, x.shape()), lookup) : weights;
  Operand spread = 0;
  if (each > 0) {
    spread = sums_to(classes.shape(), formula([](Expr v, Expr w) { return v * w; }, x, weights))[0];
  }
  const auto loss_of = [](Expr picked, Expr w, Expr all, Expr t, Expr skip, Expr a, Expr b) {
    return where(t == skip, 0, -(a * w * picked + b * all));
  };
  const Tensor losses = evaluate(
      formula(loss_of, gathered(x, lookup), own_weights, spread, classes, ignored, own, each),
      wide);
  const auto [loss, count] = tally(losses, classes, own_weights, options, dtype);

  const auto backward = [=, count = count, classes = save(classes), weights = save(weights.tensor),
                         shape = x.shape(), strides = strides_like(x.shape(), x.strides()),
                         x_type = x.dtype()](const Tensor& grad) {
    const auto slope = [](Expr g, Expr n, Expr w, Expr column, Expr t, Expr skip, Expr a, Expr b) {
      return where(t == skip, 0, -(a * (column == t) + b) * w * (g / n));
    };
    Formula values = formula(slope, grad.dim() > 0 ? views::unsqueeze(grad, dim) : grad,
                             Operand::optional(count, 1), Operand::optional(weights.get(), 1),
                             Operand::coordinate(dim), classes.get(), ignored, own, each);
    values.compute = wide;
    Tensor result = empty_strided(shape, strides, x_type, grad.device());
    store(result, telling_classes_apart(std::move(values), shape[dim]));
    return result;
  };
  return record(op.name, loss.dim() > 0 ? views::reshape(loss, targets.shape()) : loss, {x},
                backward);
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
  const auto log_probabilities = [&] {
    return log_softmax(logits, class_dim(logits), compute_type(dtype));
  };
  if (is_floating(targets.dtype()) && targets.shape() == logits.shape())
    return to(soft_cross_entropy(log_probabilities(), targets, options), dtype);
  check_class_targets(kCrossEntropy, logits, targets);
  if (logits.dim() == 2 && !options.weight.defined() && options.label_smoothing == 0)
    return fused_cross_entropy(logits, targets, options, dtype);
  return negative_log_likelihood(kCrossEntropy, log_probabilities(), targets, options, dtype);
}

Tensor nll_loss(const Tensor& log_probabilities, const Tensor& targets,
                const CrossEntropyOptions& options) {
  check_inputs(kNll, log_probabilities, targets, options);
  check_class_targets(kNll, log_probabilities, targets);
  return negative_log_likelihood(kNll, log_probabilities, targets, options,
                                 kNll.dtype_for(log_probabilities));
}

}  // namespace mezzo
