#pragma once

#include "mezzo/core/tensor.h"

namespace mezzo::nn {

/// Scales gradients so that their joint norm is at most `max_norm`, and returns the norm that they
/// had. `norm_type` may be infinite. Unless `error_if_nonfinite`, it does not wait for the device,
/// which skips the scaling when there is none to do.
Tensor clip_grad_norm_(const Tensors& parameters, double max_norm, double norm_type = 2,
                       bool error_if_nonfinite = false);

/// Limits each element of each gradient to within `limit` of zero.
void clip_grad_value_(const Tensors& parameters, double limit);

}  // namespace mezzo::nn
