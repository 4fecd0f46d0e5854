#include "mezzo/ops/norm_gradient.h"

#include "mezzo/autograd/higher_order.h"

namespace mezzo {

TapedNormGradients taped_norm_gradients(const Tensor& x, const Tensor& grad, const Operand& weight,
                                        const Shape& kept, double eps, bool centred) {
  using autograd::taped_map, autograd::taped_sum;
  const double share = static_cast<double>(kept.numel()) / static_cast<double>(x.numel());
  const auto mean_of = [&](const Operand& a, const Operand& b, const Operand& c) {
    const auto term = [](Expr u, Expr v, Expr w, Expr s) { return u * v * w * s; };
    return taped_sum(kept, formula(term, a, b, c, share));
  };
  const Tensor offsets = taped_map([](Expr v, Expr m) { return v - m; }, x,
                                   centred ? Operand(mean_of(x, 1, 1)) : Operand(0));
  const Tensor inverse =
      taped_map([](Expr s, Expr e) { return 1 / sqrt(s + e); }, mean_of(offsets, offsets, 1), eps);
  const auto remainder = [](Expr d, Expr g, Expr w, Expr r, Expr level, Expr overlap) {
    return r * (g * w - level - d * r * r * overlap);
  };
  return {taped_map(remainder, offsets, grad, weight, inverse,
                    centred ? Operand(mean_of(grad, weight, 1)) : Operand(0),
                    mean_of(grad, weight, offsets)),
          taped_map([](Expr d, Expr g, Expr r) { return g * d * r; }, offsets, grad, inverse)};
}

}  // namespace mezzo
