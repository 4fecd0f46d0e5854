#pragma once

#include "mezzo/core/formula.h"

namespace mezzo {

/// The gradients of standardized(x) * weight, made of recorded ops so that they have derivatives.
struct TapedNormGradients {
  /// That of the weight is not yet summed.
  Tensor of_input, of_weight;
};

/// The statistics of `x` have the shape `kept`. Unless `centred`, the mean counts as zero.
TapedNormGradients taped_norm_gradients(const Tensor& x, const Tensor& grad, const Operand& weight,
                                        const Shape& kept, double eps, bool centred = true);

}  // namespace mezzo
