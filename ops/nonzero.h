#pragma once

#include "mezzo/core/tensor.h"

namespace mezzo {

/// Int64 [count, rank]: where `x` is not zero, in row-major order. Waits for the device.
Tensor nonzero_coordinates(const Tensor& x);

}  // namespace mezzo
