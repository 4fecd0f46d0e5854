#include "mezzo/ops/cross_entropy.h"

#include "mezzo/core/copy.h"
#include "mezzo/core/dispatch.h"
#include "mezzo/core/map.h"
#include "mezzo/core/views.h"
#include "mezzo/ops/op.h"

namespace mezzo {
namespace {

const Op kCrossEntropy("cross_entropy", amp::Rule::kFloat32);

}  // namespace

Tensor cross_entropy(const Tensor& logits, const Tensor& targets,
                     const CrossEntropyOptions& options) {
  MEZZO_CHECK(logits.dim() == 2 && logits.size(1) > 0 && targets.shape() == Shape{logits.size(0)},
              "cross_entropy: expected logits [rows, classes] and targets [rows], but got ",
              logits.shape(), " and ", targets.shape());
  MEZZO_CHECK(targets.dtype() == kInt64, "cross_entropy: targets must be int64, but are ",
              targets.dtype());
  kCrossEntropy.check_floating(logits);
  check_same_device(kCrossEntropy.name, {logits, targets});
  const DType wide = compute_type(logits.dtype()), dtype = kCrossEntropy.dtype_for(logits);
  const Device device = logits.device();

  prim::CrossEntropy pass{logits.stride(1) == 1 ? logits : packed(logits), packed(targets),
                          options.ignore_index};
  for (Tensor* output : {&pass.losses, &pass.peaks, &pass.log_sums})
    *output = empty(targets.shape(), wide, device);
  dispatch(pass);

  Tensor result, count;
  if (options.reduction == LossReduction::kNone) {
    result = cast(pass.losses, dtype);
  } else if (options.reduction == LossReduction::kSum) {
    result = sum_to({}, value_of(pass.losses), dtype);
  } else {
    const Tensor total = empty({1}, wide, device);
    count = empty_like(total);
    const auto tally = [](Expr loss, Expr target, Expr ignored) {
      return std::array{loss, target != ignored};
    };
    dispatch(prim::Reduce{prim::Reduction::kSum,
                          formula(tally, pass.losses, pass.targets, options.ignore_index),
                          targets.shape(),
                          {total, count}});
    result = views::reshape(
        evaluate(formula([](Expr a, Expr b) { return a / b; }, total, count), dtype), {});
  }

  const auto backward = [ignored = options.ignore_index, count, logits = save(pass.logits),
                         targets = save(pass.targets), peaks = pass.peaks,
                         log_sums = pass.log_sums](const Tensor& grad) {
    const auto softmax_less_one_hot = [](Expr logit, Expr peak, Expr log_sum, Expr column,
                                         Expr target, Expr ignore_index, Expr g, Expr rows) {
      return where(target == ignore_index, 0,
                   (exp(logit - peak - log_sum) - (column == target)) * (g / rows));
    };
    const auto by_row = [](const Tensor& x) { return views::unsqueeze(x, x.dim()); };
    Formula values = formula(softmax_less_one_hot, logits.get(), by_row(peaks), by_row(log_sums),
                             Operand::coordinate(1), by_row(targets.get()), ignored, by_row(grad),
                             Operand::optional(count, 1));
    // float32 cannot tell larger class numbers apart.
    if (logits.get().size(1) > (1 << 24)) values.compute = kFloat64;
    return evaluate(std::move(values), logits.get().dtype());
  };
  return record(kCrossEntropy.name, result, {logits}, backward);
}

}  // namespace mezzo
