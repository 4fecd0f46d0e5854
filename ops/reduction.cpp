#include "mezzo/ops/reduction.h"

#include "mezzo/autograd/higher_order.h"
#include "mezzo/core/copy.h"
#include "mezzo/core/dispatch.h"
#include "mezzo/core/map.h"
#include "mezzo/core/views.h"
#include "mezzo/ops/arithmetic.h"
#include "mezzo/ops/join.h"
#include "mezzo/ops/keeping_op.h"
#include "mezzo/ops/rearrange.h"
#include "mezzo/ops/reduced_shape.h"
#include "mezzo/ops/scan.h"
#include "mezzo/ops/view.h"

namespace mezzo {
namespace {

using prim::Reduction;

const Op kSum("sum", amp::Rule::kFloat32), kMean("mean"), kProd("prod", amp::Rule::kFloat32);
const KeepingOp kCountNonzero("count_nonzero"), kAmax("amax"), kAmin("amin"), kAny("any"),
    kAll("all"), kArgmax("argmax"), kArgmin("argmin");

Tensor scaled_sum(const Op& op, const Tensor& x, const ReducedShape& shape, DType dtype,
                  double scale) {
  Formula values = value_of(x);
  values.compute = compute_type(is_floating(dtype) ? promote_types(dtype, x.dtype()) : dtype);
  const Tensor sums = reduce_to(shape.kept, Reduction::kSum, std::move(values), dtype, scale);
  return record(op.name, views::reshape(sums, shape.result), {x},
                [shape, scale, input_dtype = x.dtype()](const Tensor& grad) {
                  if (autograd::tape_backward())
                    return expand(reshape_for_reading(grad, shape.kept) * scale, shape.input);
                  // Scaled and converted before it is spread, which costs nothing.
                  const Tensor small = views::reshape(grad, shape.kept);
                  const Tensor share =
                      scale == 1
                          ? cast(small, input_dtype)
                          : evaluate(formula([](Expr g, Expr s) { return g * s; }, small, scale),
                                     input_dtype);
                  return views::expand(share, shape.input);
                });
}

/// A NaN is the extreme of any values that hold one.
Expr attains(const Expr& x, const Expr& best) { return x == best || isnan(x); }

Tensor extreme(const Op& op, Reduction reduction, const Tensor& x, const Shape& dims,
               bool keepdim) {
  const ReducedShape shape(op.name, x, dims, keepdim);
  shape.check_not_empty(op.name);
  const Tensor best = reduce_to(shape.kept, reduction, value_of(x), x.dtype());
  return record(
      op.name, views::reshape(best, shape.result), {x},
      [shape, x = save(x), best = save(best)](const Tensor& grad) {
        const Tensor ties = sum_to(
            shape.kept, formula([](Expr a, Expr b) { return attains(a, b); }, x.get(), best.get()),
            kInt64);
        autograd::tape_backward();
        const auto share = [](Expr a, Expr b, Expr g, Expr n) {
          return where(attains(a, b), g / n, 0);
        };
        return autograd::taped_sum(
            shape.input, shape.input,
            formula(share, x.get(), best.get(), reshape_for_reading(grad, shape.kept), ties),
            grad.dtype());
      });
}

Tensor position_of_extreme(const Op& op, Reduction reduction, const Tensor& x,
                           std::optional<int64_t> dim, bool keepdim) {
  MEZZO_CHECK(x.dtype() != kBool, op.name, ": is not defined for bool");
  const ReducedShape shape(op.name, x, dim ? Shape{*dim} : Shape{}, keepdim);
  shape.check_not_empty(op.name);
  const Tensor source = dim ? x : views::reshape(x, {x.numel()});
  const Tensor positions = empty(dim ? shape.kept : Shape{1}, kInt64, x.device());
  dispatch(prim::Reduce{
      reduction, value_of(source), source.shape(), {empty_like(positions, x.dtype()), positions}});
  return views::reshape(positions, shape.result);
}

/// For each element, the product of all others that are reduced with it. It divides by none, so
/// its derivatives hold at zeros too.
Tensor products_of_others(Tensor x, const Shape& kept) {
  Tensor others = expand(filled({}, 1, x.dtype(), x.device()), x.shape());
  for (int d = 0; d < x.dim(); ++d) {
    if (x.size(d) <= kept[d]) continue;
    const auto products_before = [d](const Tensor& factors) {
      const Tensor first = filled(factors.shape().with(d, 1), 1, factors.dtype(), factors.device());
      return cumprod(cat({first, narrow(factors, d, 0, factors.size(d) - 1)}, d), d);
    };
    others = others * products_before(x) * flip(products_before(flip(x, {d})), {d});
    x = prod(x, {d}, true);
  }
  return others;
}

DType truth_type(const Tensor& x) { return x.dtype() == kUInt8 ? kUInt8 : kBool; }

}  // namespace

Tensor sum(const Tensor& x, const Shape& dims, bool keepdim, std::optional<DType> dtype) {
  const DType natural = is_floating(x.dtype()) ? kSum.dtype_for(x) : kInt64;
  return scaled_sum(kSum, x, {kSum.name, x, dims, keepdim}, dtype.value_or(natural), 1);
}

Tensor mean(const Tensor& x, const Shape& dims, bool keepdim, std::optional<DType> dtype) {
  const DType result = dtype.value_or(kMean.dtype_for(x));
  MEZZO_CHECK(is_floating(result), "mean: expected a floating-point tensor or dtype, but got ",
              result);
  const ReducedShape shape(kMean.name, x, dims, keepdim);
  return scaled_sum(kMean, x, shape, result, 1 / static_cast<double>(shape.count));
}

Tensor prod(const Tensor& x, const Shape& dims, bool keepdim, std::optional<DType> dtype) {
  const DType result = dtype.value_or(is_floating(x.dtype()) ? kProd.dtype_for(x) : kInt64);
  const ReducedShape shape(kProd.name, x, dims, keepdim);
  Formula factors = value_of(x);
  factors.compute = compute_type(result);
  const Tensor product = reduce_to(shape.kept, Reduction::kProduct, std::move(factors), result);
  const auto backward = [kept = shape.kept, x = save(x)](const Tensor& grad) {
    if (autograd::tape_backward())
      return products_of_others(autograd::as_input(0, x.get()), kept) *
             reshape_for_reading(grad, kept);
    // Dividing a factor out fails for a zero, so zeros are counted and not multiplied.
    const Tensor input = x.get();
    const Tensor zeros = sum_to(kept, formula([](Expr v) { return v == 0; }, input), kInt64);
    const Tensor rest =
        reduce_to(kept, Reduction::kProduct, formula([](Expr v) { return v + (v == 0); }, input),
                  compute_type(input.dtype()));
    return map([](Expr v, Expr g, Expr n,
                  Expr others) { return where(n == (v == 0), g * others / (v + (v == 0)), 0); },
               input, views::reshape(grad, kept), zeros, rest);
  };
  return record(kProd.name, views::reshape(product, shape.result), {x}, backward);
}

Tensor count_nonzero(const Tensor& x, const Shape& dims) {
  const ReducedShape shape(kCountNonzero.name, x, dims, false);
  // Through bool, so that the count is kept in integers.
  return views::reshape(sum_to(shape.kept, value_of(cast(x, kBool)), kInt64), shape.result);
}

Tensor amax(const Tensor& x, const Shape& dims, bool keepdim) {
  return extreme(kAmax, Reduction::kMax, x, dims, keepdim);
}
Tensor amin(const Tensor& x, const Shape& dims, bool keepdim) {
  return extreme(kAmin, Reduction::kMin, x, dims, keepdim);
}

Tensor any(const Tensor& x, const Shape& dims, bool keepdim) {
  const ReducedShape shape(kAny.name, x, dims, keepdim);
  const Tensor found =
      reduce_to(shape.kept, Reduction::kSum, formula([](Expr v) { return v != 0; }, x), kBool);
  return views::reshape(cast(found, truth_type(x)), shape.result);
}

Tensor all(const Tensor& x, const Shape& dims, bool keepdim) {
  const ReducedShape shape(kAll.name, x, dims, keepdim);
  return views::reshape(reduce_to(shape.kept, Reduction::kProduct,
                                  formula([](Expr v) { return v != 0; }, x), truth_type(x)),
                        shape.result);
}

Tensor argmax(const Tensor& x, std::optional<int64_t> dim, bool keepdim) {
  return position_of_extreme(kArgmax, Reduction::kArgMax, x, dim, keepdim);
}
Tensor argmin(const Tensor& x, std::optional<int64_t> dim, bool keepdim) {
  return position_of_extreme(kArgmin, Reduction::kArgMin, x, dim, keepdim);
}

}  // namespace mezzo
