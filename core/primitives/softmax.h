#pragma once

#include "mezzo/core/expr.h"

/// The formulas of a softmax's RowPasses, by which a captured step also recognises one. Forwards,
/// a row's peak and then its total of `kPower` come first; backwards, the total of `kOverlap`, or
/// for a logarithm that of the gradient.
namespace mezzo::prim::softmax {

inline constexpr auto kPower = [](Expr x, Expr peak) { return exp(x - peak); };
inline constexpr auto kValue = [](Expr x, Expr peak, Expr total) {
  return exp(x - peak) * (1 / total);
};
inline constexpr auto kLogarithm = [](Expr x, Expr peak, Expr total) {
  return x - peak - log(total);
};

inline constexpr auto kOverlap = [](Expr y, Expr grad) { return y * grad; };
inline constexpr auto kGradient = [](Expr y, Expr grad, Expr total) { return y * (grad - total); };
inline constexpr auto kLogarithmGradient = [](Expr y, Expr grad, Expr total) {
  return grad - exp(y) * total;
};

}  // namespace mezzo::prim::softmax
