#include "mezzo/nn/clip.h"

#include "mezzo/core/copy.h"
#include "mezzo/core/dispatch.h"
#include "mezzo/core/map.h"

namespace mezzo::nn {

Tensor clip_grad_norm_(const Tensors& parameters, double max_norm) {
  Tensors gradients;
  DType dtype = kFloat32;
  for (const Tensor& parameter : parameters) {
    if (!parameter.grad().defined()) continue;
    gradients.push_back(parameter.grad());
    dtype = promote_types(dtype, parameter.dtype());
  }
  if (gradients.empty()) return filled({}, 0, dtype, kCPU);

  const Tensor squares = empty({}, dtype, gradients[0].device());
  prim::MapEach measure{.total = squares};
  for (const Tensor& gradient : gradients)
    measure.maps.push_back({formula([](Expr g) { return g * g; }, gradient), {}});
  dispatch(std::move(measure));

  Tensor norm = empty_like(squares);
  const Tensor factor = empty_like(squares), within_limit = empty_like(squares, kFloat32);
  const auto judge = [](Expr total, Expr limit) {
    const Expr shrink = limit / (sqrt(total) + 1e-6);
    return std::array{sqrt(total), shrink, shrink >= 1};
  };
  store({norm, factor, within_limit}, formula(judge, squares, max_norm));

  prim::MapEach scale{.unless = within_limit};
  for (const Tensor& gradient : gradients)
    scale.maps.push_back(
        {formula([](Expr g, Expr f) { return g * f; }, gradient, factor), {gradient}});
  dispatch(std::move(scale));
  return norm;
}

}  // namespace mezzo::nn
