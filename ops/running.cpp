#include "mezzo/ops/running.h"

#include "mezzo/autograd/higher_order.h"
#include "mezzo/core/map.h"
#include "mezzo/ops/arithmetic.h"
#include "mezzo/ops/convert.h"
#include "mezzo/ops/gather.h"
#include "mezzo/ops/join.h"
#include "mezzo/ops/op.h"
#include "mezzo/ops/view.h"

namespace mezzo {
namespace {

const Op kLogcumsumexp("logcumsumexp", amp::Rule::kFloat32);

ValuesAndIndices running_extreme(const char* op, const Tensor& x, int64_t dim, bool largest) {
  const int d = wrap_dim(op, dim, x.dim());
  if (x.dim() == 0) {
    const auto [values, indices] = running_extreme(op, unsqueeze(x, 0), 0, largest);
    return {squeeze(values), squeeze(indices)};
  }
  const auto scan = [d](const Tensor& values, bool upwards) {
    return scan_by_doubling(values, d, [upwards](const Tensor& a, const Tensor& b, int64_t) {
      return upwards ? maximum(a, b) : minimum(a, b);
    });
  };
  const auto ties = [](Expr v, Expr best) { return v == best || isnan(v); };
  const Tensor leads = evaluate(formula(ties, x, scan(x.detach(), largest)), kBool);
  const Tensor indices =
      scan(map([](Expr lead, Expr i) { return lead * i; }, leads, Operand::coordinate(d)), true);
  return {gather(x, d, indices), indices};
}

}  // namespace

Tensor scan_by_doubling(
    Tensor x, int64_t dim,
    const std::function<Tensor(const Tensor&, const Tensor&, int64_t)>& combine) {
  const int64_t length = x.dim() > 0 ? x.size(dim) : 1;
  if (length <= 1) return clone(x);
  for (int64_t distance = 1; distance < length; distance *= 2) {
    const Tensors parts = split_with_sizes(x, {distance, length - distance}, dim);
    x = cat({parts[0], combine(narrow(x, dim, 0, length - distance), parts[1], distance)}, dim);
  }
  return x;
}

ValuesAndIndices cummax(const Tensor& x, int64_t dim) {
  return running_extreme("cummax", x, dim, true);
}
ValuesAndIndices cummin(const Tensor& x, int64_t dim) {
  return running_extreme("cummin", x, dim, false);
}

Tensor logcumsumexp(const Tensor& x, int64_t dim) {
  kLogcumsumexp.check_floating(x);
  // Unlike `logaddexp`, this has a finite gradient where both sides are masked with minus infinity.
  const auto sum = [](Expr a, Expr b) {
    const Expr high = where(a < b, b, a), low = where(a < b, a, b);
    return where(isfinite(high), high + log1p(exp(low - high)), maximum(a, b));
  };
  const auto combine = [&](const Tensor& a, const Tensor& b, int64_t) {
    return autograd::taped_map(sum, a, b);
  };
  return scan_by_doubling(x.to(compute_type(x.dtype())), wrap_dim(kLogcumsumexp.name, dim, x.dim()),
                          combine)
      .to(kLogcumsumexp.dtype_for(x));
}

}  // namespace mezzo
