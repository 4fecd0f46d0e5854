#pragma once

#include "mezzo/core/tensor.h"

namespace mezzo {

/// The order in which a tensor's dimensions lie in memory.
enum class MemoryFormat : uint8_t { kContiguous, kPreserve, kChannelsLast, kChannelsLast3d };

/// Dense strides for `shape`, with its dimensions in the order that they have in `model`.
Shape strides_in_order(const Shape& shape, const Layout& model);
/// Uninitialised, with the shape of `model`.
Tensor empty_in_format(const Tensor& model, MemoryFormat format, DType dtype, Device device);
/// By the nominal layout.
bool is_contiguous(const Tensor& x, MemoryFormat format);

// These set the nominal layout of an op's new `result`, which is stored in whatever order is fast.
const Tensor& nominally_contiguous(const Tensor& result);
/// Nominally channels-last if `model` is, and else contiguous.
const Tensor& in_format_of(const Tensor& result, const Tensor& model);
/// Whether it has 4 or 5 dimensions that nominally lie in channels-last order, gaps or not.
bool suggests_channels_last(const Tensor& x);

/// Uninitialised, in the memory order of `model`, with the dtype and device of `like`.
inline Tensor empty_in_order(const Shape& shape, const Layout& model, const Tensor& like) {
  return empty_strided(shape, strides_in_order(shape, model), like.dtype(), like.device());
}

}  // namespace mezzo
