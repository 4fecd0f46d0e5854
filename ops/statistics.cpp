#include "mezzo/ops/statistics.h"

#include <cmath>

#include "mezzo/autograd/higher_order.h"
#include "mezzo/core/copy.h"
#include "mezzo/core/map.h"
#include "mezzo/core/views.h"
#include "mezzo/ops/arithmetic.h"
#include "mezzo/ops/convert.h"
#include "mezzo/ops/logic.h"
#include "mezzo/ops/math.h"
#include "mezzo/ops/op.h"
#include "mezzo/ops/reduced_shape.h"
#include "mezzo/ops/reduction.h"
#include "mezzo/ops/view.h"

namespace mezzo {
namespace {

using autograd::taped_sum;
using prim::Reduction;

const Op kVar("var"), kStd("std"), kNorm("norm", amp::Rule::kFloat32),
    kLogsumexp("logsumexp", amp::Rule::kFloat32);

/// Stays in the compute type, so that only the op's last step rounds.
Tensor wide_sum(const ReducedShape& shape, Formula terms, double scale = 1) {
  const DType dtype = terms.compute;
  return reduce_to(shape.kept, Reduction::kSum, std::move(terms), dtype, scale);
}

/// Records `result` for a gradient that `slopes` builds from `x` and the result's gradient. Its
/// third argument says that these have a history, so that any statistics must be found from them.
template <class Slopes>
Tensor record_reduced(const Op& op, const ReducedShape& shape, const Tensor& result,
                      const Tensor& x, const Slopes& slopes) {
  return record(op.name, views::reshape(result, shape.result), {x},
                [kept = shape.kept, x = save(x), slopes](const Tensor& grad) {
                  const Tensor input = x.get();
                  if (!autograd::tape_backward())
                    return evaluate(slopes(input, views::reshape(grad, kept), false),
                                    input.dtype());
                  return taped_sum(input.shape(), slopes(autograd::as_input(0, input),
                                                         reshape_for_reading(grad, kept), true));
                });
}

constexpr auto kSquaredOffset = [](Expr v, Expr m) { return (v - m) * (v - m); };

Tensor spread(const Op& op, const Tensor& x, const Shape& dims, double correction, bool keepdim) {
  op.check_floating(x);
  const ReducedShape shape(op.name, x, dims, keepdim);
  const auto count = static_cast<double>(shape.count);
  const double scale = 1 / std::max(count - correction, 0.0);
  // Two passes, as the mean of squares less the squared mean cancels badly.
  const Tensor centre = wide_sum(shape, value_of(x), 1 / count);
  const Tensor variance = wide_sum(shape, formula(kSquaredOffset, x, centre), scale);
  const auto centre_of = [centre, count](const Tensor& input, bool taped) {
    return taped ? taped_sum(centre.shape(), value_of(input)) / count : centre;
  };
  if (&op == &kVar) {
    return record_reduced(op, shape, cast(variance, op.dtype_for(x)), x,
                          [=](const Tensor& input, const Tensor& grad, bool taped) {
                            return formula(
                                [](Expr v, Expr g, Expr m, Expr s) { return 2 * s * g * (v - m); },
                                input, grad, centre_of(input, taped), scale);
                          });
  }
  const Tensor root = evaluate(formula([](Expr v) { return sqrt(v); }, variance), op.dtype_for(x));
  return record_reduced(
      op, shape, root, x, [=](const Tensor& input, const Tensor& grad, bool taped) {
        const Tensor middle = centre_of(input, taped);
        return formula(
            [](Expr v, Expr g, Expr m, Expr s, Expr square) {
              return where(square == 0, 0, s * g * (v - m) / sqrt(square));
            },
            input, grad, middle, scale,
            taped ? taped_sum(centre.shape(), formula(kSquaredOffset, input, middle)) * scale
                  : variance);
      });
}

}  // namespace

Tensor var(const Tensor& x, const Shape& dims, double correction, bool keepdim) {
  return spread(kVar, x, dims, correction, keepdim);
}

Tensor stddev(const Tensor& x, const Shape& dims, double correction, bool keepdim) {
  return spread(kStd, x, dims, correction, keepdim);
}

Tensor vector_norm(const Tensor& x, double order, const Shape& dims, bool keepdim) {
  kNorm.check_floating(x);
  const DType dtype = kNorm.dtype_for(x);
  if (order == 0) return sum(abs(sign(x)), dims, keepdim, dtype);
  if (order == 1) return sum(abs(x), dims, keepdim, dtype);
  if (std::isinf(order)) return to((order > 0 ? amax : amin)(abs(x), dims, keepdim), dtype);

  const ReducedShape shape(kNorm.name, x, dims, keepdim);
  if (order == 2) {
    const auto square_of = [](Expr v) { return v * v; };
    const Tensor squares = wide_sum(shape, formula(square_of, x));
    const Tensor root = evaluate(formula([](Expr s) { return sqrt(s); }, squares), dtype);
    return record_reduced(
        kNorm, shape, root, x, [=](const Tensor& input, const Tensor& grad, bool taped) {
          return formula([](Expr v, Expr g, Expr s) { return where(s == 0, 0, g * v / sqrt(s)); },
                         input, grad,
                         taped ? taped_sum(squares.shape(), formula(square_of, input)) : squares);
        });
  }
  const auto power_of = [](Expr v, Expr p) { return pow(abs(v), p); };
  const Tensor powers = wide_sum(shape, formula(power_of, x, order));
  const Tensor root =
      evaluate(formula([](Expr s, Expr p) { return pow(s, 1 / p); }, powers, order), dtype);
  return record_reduced(
      kNorm, shape, root, x, [=](const Tensor& input, const Tensor& grad, bool taped) {
        const auto slope = [](Expr v, Expr g, Expr s, Expr p) {
          return where(v == 0, 0, g * sign(v) * pow(abs(v), p - 1) * pow(s, 1 / p - 1));
        };
        return formula(slope, input, grad,
                       taped ? taped_sum(powers.shape(), formula(power_of, input, order)) : powers,
                       order);
      });
}

Tensor logsumexp(const Tensor& x, const Shape& dims, bool keepdim) {
  if (!is_floating(x.dtype())) return logsumexp(to(x, default_dtype()), dims, keepdim);
  const ReducedShape shape(kLogsumexp.name, x, dims, keepdim);
  const DType wide = compute_type(x.dtype());
  // An infinite peak is not subtracted, as that would make NaN of it.
  const Tensor shift = shape.count == 0
                           ? filled(shape.kept, 0, wide, x.device())
                           : map([](Expr peak) { return where(isfinite(peak), peak, 0); },
                                 reduce_to(shape.kept, Reduction::kMax, value_of(x), wide));
  const auto power_of = [](Expr v, Expr m) { return exp(v - m); };
  const Tensor total = wide_sum(shape, formula(power_of, x, shift));
  const Tensor result = evaluate(formula([](Expr s, Expr m) { return log(s) + m; }, total, shift),
                                 kLogsumexp.dtype_for(x));
  return record_reduced(
      kLogsumexp, shape, result, x, [=](const Tensor& input, const Tensor& grad, bool taped) {
        return formula([](Expr v, Expr g, Expr m, Expr s) { return g * exp(v - m) / s; }, input,
                       grad, shift,
                       taped ? taped_sum(total.shape(), formula(power_of, input, shift)) : total);
      });
}

Tensor nansum(const Tensor& x, const Shape& dims, bool keepdim) {
  return sum(masked_fill(x, isnan(x), 0), dims, keepdim);
}

Tensor nanmean(const Tensor& x, const Shape& dims, bool keepdim) {
  check_floating("nanmean", x);
  return to(nansum(to(x, compute_type(x.dtype())), dims, keepdim) /
                sum(logical_not(isnan(x)), dims, keepdim),
            x.dtype());
}

}  // namespace mezzo
