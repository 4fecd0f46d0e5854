#pragma once

#include "mezzo/core/tensor.h"

/// What the ops that multiply matrices ask of an operand.
namespace mezzo {

/// The dimensions before those of the matrix.
inline Shape batch_of(const Tensor& x) { return {x.shape().begin(), x.shape().end() - 2}; }

/// A float32 input gets its gradient straight from the GEMM's float32 accumulators.
inline DType gradient_type(const Tensor& input, DType compute) {
  return input.dtype() == kFloat32 && is_half(compute) ? kFloat32 : compute;
}

}  // namespace mezzo
