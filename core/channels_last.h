#pragma once

#include "mezzo/core/tensor.h"

/// Tensors of [batch, channels, ...] whose channels are neighbours in memory. None of this reaches
/// the tape.
namespace mezzo::channels_last {

Shape strides(const Shape& shape);
Tensor empty(const Shape& shape, DType dtype, Device device);

/// Whether it is dense and channels-last.
bool is_packed(const Tensor& x);
/// `x` itself if it is packed and of `dtype`; else a copy, made in one pass.
Tensor packed(const Tensor& x, DType dtype);
/// The same, extended with zeros to `shape`.
Tensor zero_padded(const Tensor& x, const Shape& shape, DType dtype);

/// A packed tensor as a matrix with a row for each position.
Tensor rows(const Tensor& x);

}  // namespace mezzo::channels_last
