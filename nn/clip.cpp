#include "mezzo/nn/clip.h"

#include <cmath>

#include "mezzo/core/copy.h"
#include "mezzo/core/dispatch.h"
#include "mezzo/core/map.h"
#include "mezzo/core/origin.h"
#include "mezzo/core/shards.h"
#include "mezzo/core/views.h"

namespace mezzo::nn {
namespace {

Tensors gradients_of(const Tensors& parameters) {
  Tensors gradients;
  for (const Tensor& parameter : parameters) {
    if (parameter.grad().defined()) gradients.push_back(parameter.grad());
  }
  return gradients;
}

Tensor sum_of_powers(const Tensors& gradients, double power, DType dtype) {
  Tensor total = empty({}, dtype, gradients[0].device());
  prim::MapEach measure{.total = total};
  for (const Tensor& gradient : gradients) {
    measure.maps.push_back(
        {power == 2 ? formula([](Expr g) { return g * g; }, gradient)
                    : formula([](Expr g, Expr p) { return pow(abs(g), p); }, gradient, power),
         {}});
  }
  dispatch(std::move(measure));
  return total;
}

Tensor largest_magnitude(const Tensors& gradients, DType dtype) {
  const auto largest = [dtype](const Tensor& x) {
    return reduce_to({}, prim::Reduction::kMax, formula([](Expr g) { return abs(g); }, x), dtype);
  };
  const Tensor each = filled({std::ssize(gradients)}, 0, dtype, gradients[0].device());
  for (int64_t i = 0; i < each.numel(); ++i) {
    if (gradients[i].numel() > 0) copy(views::select(each, 0, i), largest(gradients[i]));
  }
  return largest(each);
}

/// The largest magnitude or the sum of powers, of the other holders' parts too.
Tensor total_of(const HeldTogether& held, double norm_type, DType dtype) {
  const bool by_maximum = std::isinf(norm_type);
  Tensor own = by_maximum ? largest_magnitude(held.gradients, dtype)
                          : sum_of_powers(held.gradients, norm_type, dtype);
  if (!held.shard) return own;
  const Tensor each = filled({held.shard->ranks}, 0, dtype, own.device());
  copy(views::select(each, 0, held.shard->rank), own);
  held.shard->holders->sum(each);
  return reduce_to({}, by_maximum ? prim::Reduction::kMax : prim::Reduction::kSum, value_of(each),
                   dtype);
}

}  // namespace

Tensor clip_grad_norm_(const Tensors& parameters, double max_norm, double norm_type,
                       bool error_if_nonfinite) {
  const ActivityScope activity(Activity::kUpdate, "clip_grad_norm_");
  MEZZO_CHECK_AS(ValueError, norm_type > 0, "clip_grad_norm_: norm_type must be positive, but is ",
                 norm_type);
  const Tensors gradients = gradients_of(parameters);
  DType dtype = kFloat32;
  for (const Tensor& gradient : gradients) dtype = promote_types(dtype, gradient.dtype());
  if (gradients.empty()) return filled({}, 0, dtype, kCPU);

  const bool by_maximum = std::isinf(norm_type);
  Tensor total;
  for (const HeldTogether& held : gradients_by_holders(parameters)) {
    const Tensor part = total_of(held, norm_type, dtype);
    if (!total.defined()) {
      total = part;
    } else {
      total = by_maximum ? map([](Expr a, Expr b) { return maximum(a, b); }, total, part)
                         : map([](Expr a, Expr b) { return a + b; }, total, part);
    }
  }
  Tensor norm = empty_like(total);
  const Tensor factor = empty_like(total), within_limit = empty_like(total, kFloat32);
  const auto judge = [](Expr sum, Expr root, Expr limit) {
    const Expr size = where(root == 0.5, sqrt(sum), pow(sum, root)), shrink = limit / (size + 1e-6);
    return std::array{size, shrink, shrink >= 1};
  };
  store({norm, factor, within_limit},
        formula(judge, total, by_maximum ? 1 : 1 / norm_type, max_norm));
  MEZZO_CHECK(!error_if_nonfinite || std::isfinite(to_vector<double>(norm)[0]),
              "clip_grad_norm_: the norm of the gradients is non-finite");

  prim::MapEach scale{.unless = within_limit};
  for (const Tensor& gradient : gradients)
    scale.maps.push_back(
        {formula([](Expr g, Expr f) { return g * f; }, gradient, factor), {gradient}});
  dispatch(std::move(scale));
  return norm;
}

void clip_grad_value_(const Tensors& parameters, double limit) {
  const ActivityScope activity(Activity::kUpdate, "clip_grad_value_");
  const auto clamp = [](Expr g, Expr most) { return minimum(maximum(g, -most), most); };
  prim::MapEach clip;
  for (const Tensor& gradient : gradients_of(parameters))
    clip.maps.push_back({formula(clamp, gradient, limit), {gradient}});
  if (!clip.maps.empty()) dispatch(std::move(clip));
}

}  // namespace mezzo::nn
