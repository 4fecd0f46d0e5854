#pragma once

#include "mezzo/core/formula.h"
#include "mezzo/ops/memory_format.h"

namespace mezzo {

/// These return `x` itself when there is nothing to change.
Tensor to(const Tensor& x, DType dtype);
Tensor to(const Tensor& x, Device device);
/// The result is stored in `format`, so that `data` may be read in that order.
Tensor contiguous(const Tensor& x, MemoryFormat format = MemoryFormat::kContiguous);

Tensor clone(const Tensor& x, MemoryFormat format = MemoryFormat::kPreserve);

/// Broadcasts, converts and crosses devices.
const Tensor& copy_(const Tensor& target, const Tensor& source);
const Tensor& fill_(const Tensor& target, Scalar value);

/// For ops that replace the contents of `target` by values that have no gradient. A formula without
/// tensors goes through `target` in its nominal memory order, which is the order of its noise.
const Tensor& overwrite(const char* op, const Tensor& target, Formula values);

}  // namespace mezzo
