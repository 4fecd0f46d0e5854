#pragma once

#include "mezzo/core/tensor.h"
#include "mezzo/cuda/jit/launcher.h"

namespace mezzo::cuda {

/// The positions of a vector of integers, in an order that brings equal ones together if they are
/// from 0 to `size` - 1. The lower that is, the less there is to sort.
Tensor grouping_order(Launcher& gpu, const Tensor& integers, int64_t size);

}  // namespace mezzo::cuda
