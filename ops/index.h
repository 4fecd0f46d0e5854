#pragma once

#include "mezzo/core/formula.h"

/// NumPy's advanced indexing. Each of `indices` is a tensor of positions for one dimension, a mask
/// for as many as it has, or undefined to pass over one. A mask makes the shape of the result
/// depend on its values, so it waits for the device.
namespace mezzo {

inline bool is_mask(const Tensor& index) {
  return index.dtype() == kBool || index.dtype() == kUInt8;
}

Tensor index(const Tensor& x, const Tensors& indices);
/// Writing a single value through a single mask does not wait.
const Tensor& index_put_(const Tensor& x, const Tensors& indices, const Operand& values,
                         bool accumulate = false);

/// Drops the leading dimensions of size 1 by which `values` exceeds `rank`, as assignment does.
Tensor without_leading_ones(Tensor values, int rank);

/// The coordinates of the elements that are not zero, as int64 [count, x.dim()].
Tensor nonzero(const Tensor& x);
Tensor masked_select(const Tensor& x, const Tensor& mask);

/// Writes the leading elements of `source`, in order, where `mask` is true.
const Tensor& masked_scatter_(const Tensor& x, const Tensor& mask, const Tensor& source);

}  // namespace mezzo
