#pragma once

#include "mezzo/core/tensor.h"

/// A float32 parameter keeps a 16-bit copy, which the optimizer's kernel refreshes, so that a
/// steady step launches no cast. Any other write changes the storage's version, and the next use
/// casts.
namespace mezzo::amp {

/// `x` in `dtype`, extended with zeros to `shape`. Off the tape, so an op records `x` itself and
/// its gradient needs no cast either.
Tensor operand_for(const Tensor& x, const Shape& shape, DType dtype);
inline Tensor operand_for(const Tensor& x, DType dtype) { return operand_for(x, x.shape(), dtype); }

/// `x` in `dtype` and channels-last, which is then also how a parameter keeps its copy.
Tensor channels_last_operand_for(const Tensor& x, DType dtype);

/// `parts`, of one shape, in `dtype` and end to end along their first dimension. With `keep`, the
/// copies of parameters stay in the result, so that a steady step joins nothing.
Tensor stacked_operand_for(const Tensors& parts, DType dtype, bool keep);

/// The up-to-date copy of a parameter, or undefined. An optimizer writes both in one kernel, and
/// then calls `mark_half_copy_fresh`.
Tensor fresh_half_copy(const Tensor& parameter);
void mark_half_copy_fresh(const Tensor& parameter);

}  // namespace mezzo::amp
