#pragma once

#include "mezzo/core/tensor.h"

/// Dropout of whole channels. The input is [batch, channels, ...], or for 1d and 3d may lack the
/// batch; `dropout2d` always takes the first dimension to be the batch, as PyTorch does.
namespace mezzo {

Tensor dropout1d(const Tensor& x, double p = 0.5, bool training = true, bool inplace = false);
Tensor dropout2d(const Tensor& x, double p = 0.5, bool training = true, bool inplace = false);
Tensor dropout3d(const Tensor& x, double p = 0.5, bool training = true, bool inplace = false);

}  // namespace mezzo
