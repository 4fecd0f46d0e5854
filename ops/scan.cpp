#include "mezzo/ops/scan.h"

#include "mezzo/autograd/higher_order.h"
#include "mezzo/core/copy.h"
#include "mezzo/core/dispatch.h"
#include "mezzo/core/map.h"
#include "mezzo/core/primitives/ordering.h"
#include "mezzo/core/views.h"
#include "mezzo/ops/arithmetic.h"
#include "mezzo/ops/op.h"
#include "mezzo/ops/running.h"

namespace mezzo {
namespace {

const Op kCumsum("cumsum", amp::Rule::kFloat32), kCumprod("cumprod", amp::Rule::kFloat32);

Tensor scanned(const Tensor& x, int dim, bool multiplies, DType dtype, bool reverse = false) {
  Shape lines = {1, 1, 1};
  for (int d = 0; d < x.dim(); ++d) lines[d < dim ? 0 : 1 + static_cast<int>(d > dim)] *= x.size(d);
  Tensor result = empty(x.shape(), dtype, x.device());
  dispatch(prim::Scan{views::reshape(packed(x), lines), multiplies, views::reshape(result, lines),
                      reverse});
  return result;
}

/// The sum of each element and all that follow it.
Tensor remaining_sums(const Tensor& x, int dim) {
  return scanned(x, dim, false, x.dtype(), /*reverse=*/true);
}

Tensor cumprod_gradient(const Tensor& grad, const Tensor& x, int dim) {
  const DType dtype = compute_type(grad.dtype());
  const auto weighted_products = [&](const Tensor& factors) {
    return remaining_sums(
        map([](Expr y, Expr g) { return y * g; }, scanned(factors, dim, true, dtype), grad), dim);
  };
  // Dividing a factor out fails for a zero. Only the first zero of a line has a gradient.
  const Tensor zeros = scanned(map([](Expr v) { return v == 0; }, x), dim, false, kInt64);
  const Tensor patched =
      map([](Expr v, Expr n) { return where(v == 0 && n == 1, 1, v); }, x, zeros);
  return map(
      [](Expr v, Expr n, Expr plain, Expr past_zero) {
        return where(n == 0, plain / v, where(v == 0 && n == 1, past_zero, 0));
      },
      x, zeros, weighted_products(x), weighted_products(patched));
}

DType result_dtype(const Op& op, const Tensor& x, std::optional<DType> dtype) {
  return dtype.value_or(is_floating(x.dtype()) ? op.dtype_for(x) : kInt64);
}

}  // namespace

Tensor cumsum(const Tensor& x, int64_t dim, std::optional<DType> dtype) {
  const int d = wrap_dim(kCumsum.name, dim, x.dim());
  return record(kCumsum.name, scanned(x, d, false, result_dtype(kCumsum, x, dtype)), {x},
                autograd::linear_backward(
                    [d](const Tensor& grad) { return remaining_sums(grad, d); },
                    [d](const Tensor& terms) { return scanned(terms, d, false, terms.dtype()); }));
}

Tensor cumprod(const Tensor& x, int64_t dim, std::optional<DType> dtype) {
  const int d = wrap_dim(kCumprod.name, dim, x.dim());
  return record(kCumprod.name, scanned(x, d, true, result_dtype(kCumprod, x, dtype)), {x},
                [d, x = save(x)](const Tensor& grad) {
                  if (!autograd::tape_backward()) return cumprod_gradient(grad, x.get(), d);
                  return autograd::composite_gradient(x.get(), grad, [d](const Tensor& factors) {
                    return scan_by_doubling(
                        factors, d,
                        [](const Tensor& a, const Tensor& b, int64_t) { return a * b; });
                  });
                });
}

}  // namespace mezzo
