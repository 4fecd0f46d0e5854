#pragma once

#include "mezzo/core/tensor.h"

namespace mezzo::nn {

/// Scales gradients so that their joint 2-norm is at most `max_norm`, and returns the norm that
/// they had. It does not wait for the device, which skips the scaling when there is none to do.
Tensor clip_grad_norm_(const Tensors& parameters, double max_norm);

}  // namespace mezzo::nn
