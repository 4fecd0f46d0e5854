#pragma once

#include "mezzo/core/tensor.h"

namespace mezzo {

/// The order in which a tensor's dimensions lie in memory.
enum class MemoryFormat : uint8_t { kContiguous, kPreserve, kChannelsLast, kChannelsLast3d };

/// Dense strides for `shape`, with its dimensions in the order that they have in `model`.
Shape strides_in_order(const Shape& shape, const Layout& model);
/// Dense strides for the shape of `model`.
Shape strides_for(const Layout& model, MemoryFormat format);
bool is_contiguous(const Tensor& x, MemoryFormat format);

/// Uninitialised, in the memory order of `model`, with the dtype and device of `like`.
inline Tensor empty_in_order(const Shape& shape, const Layout& model, const Tensor& like) {
  return empty_strided(shape, strides_in_order(shape, model), like.dtype(), like.device());
}

}  // namespace mezzo
