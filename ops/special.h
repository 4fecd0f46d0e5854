#pragma once

#include "mezzo/core/formula.h"

/// Special functions, which are calculated in float64 whatever the dtype.
namespace mezzo {

/// The logarithm of the gamma function's magnitude, and its derivative.
Tensor lgamma(const Tensor& x);
Tensor digamma(const Tensor& x);
/// 1 - erf(x), with all its digits in the tail.
Tensor erfc(const Tensor& x);

}  // namespace mezzo
