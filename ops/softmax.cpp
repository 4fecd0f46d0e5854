#include "mezzo/ops/softmax.h"

#include "mezzo/autograd/higher_order.h"
#include "mezzo/core/primitives/softmax.h"
#include "mezzo/ops/convert.h"
#include "mezzo/ops/memory_format.h"
#include "mezzo/ops/op.h"
#include "mezzo/ops/rows.h"
#include "mezzo/ops/view.h"

namespace mezzo {
namespace {

const Op kSoftmax("softmax", amp::Rule::kWideRange),
    kLogSoftmax("log_softmax", amp::Rule::kFloat32);

Tensor softmax_gradient(const Tensor& y, const Tensor& grad, int dim, DType dtype) {
  Rows rows(y, dim);
  const Tensor overlap = rows.sum(formula(prim::softmax::kOverlap, y, grad));
  return rows.finish(formula(prim::softmax::kGradient, y, grad, overlap), dtype);
}

Tensor log_softmax_gradient(const Tensor& y, const Tensor& grad, int dim, DType dtype) {
  Rows rows(y, dim);
  const Tensor total = rows.sum(value_of(grad));
  return rows.finish(formula(prim::softmax::kLogarithmGradient, y, grad, total), dtype);
}

/// Either of the two, for a pass that creates a graph.
Tensor taped_softmax_gradient(const Tensor& y, const Tensor& grad, int dim, bool logarithm) {
  using autograd::taped_map;
  const Tensor chances = logarithm ? taped_map([](Expr v) { return exp(v); }, y) : y;
  const Tensor pulls = logarithm ? grad : taped_map([](Expr p, Expr g) { return p * g; }, y, grad);
  return taped_map([](Expr pull, Expr p, Expr total) { return pull - p * total; }, pulls, chances,
                   autograd::taped_sum(y.shape().with(dim, 1), value_of(pulls)));
}

Tensor normalized_exponentials(const Op& op, const Tensor& input, int64_t dim,
                               std::optional<DType> dtype) {
  const int along = wrap_dim(op.name, dim, input.dim());
  if (input.dim() == 0) return view(normalized_exponentials(op, view(input, {1}), 0, dtype), {});
  const DType result = dtype.value_or(op.dtype_for(input));
  MEZZO_CHECK(is_floating(result), op.name, ": expected a floating-point tensor or dtype, but got ",
              result);
  // A conversion that loses nothing happens as the kernel loads.
  const bool widens = is_floating(input.dtype()) && promote_types(input.dtype(), result) == result;
  const Tensor x = widens ? input : to(input, result);
  const bool logarithm = &op == &kLogSoftmax;

  Rows rows(x.shape(), x.shape().with(along, 1), result, x.device());
  const Tensor peak = rows.max(value_of(x));
  const Tensor total = rows.sum(formula(prim::softmax::kPower, x, peak));
  const Tensor y = rows.finish(logarithm ? formula(prim::softmax::kLogarithm, x, peak, total)
                                         : formula(prim::softmax::kValue, x, peak, total),
                               result);
  return record(op.name, nominally_contiguous(y), {x},
                [gradient = logarithm ? log_softmax_gradient : softmax_gradient, y = save(y), along,
                 x_type = x.dtype()](const Tensor& grad) {
                  if (!autograd::tape_backward()) return gradient(y.get(), grad, along, x_type);
                  return taped_softmax_gradient(autograd::as_output(0, y.get()), grad, along,
                                                gradient == log_softmax_gradient);
                });
}

}  // namespace

Tensor softmax(const Tensor& x, int64_t dim, std::optional<DType> dtype) {
  return normalized_exponentials(kSoftmax, x, dim, dtype);
}

Tensor log_softmax(const Tensor& x, int64_t dim, std::optional<DType> dtype) {
  return normalized_exponentials(kLogSoftmax, x, dim, dtype);
}

}  // namespace mezzo
