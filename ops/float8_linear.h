#pragma once

#include "mezzo/core/tensor.h"

namespace mezzo {

/// What `linear` does with arguments that it has checked, where `amp::multiplies_in_float8`. Inputs
/// and weights become E4M3, and gradients E5M2. The result is bfloat16.
Tensor float8_linear(const Tensor& x, const Tensor& weight, const Tensor& bias);

}  // namespace mezzo
