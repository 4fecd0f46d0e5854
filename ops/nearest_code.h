#pragma once

#include "mezzo/core/tensor.h"

namespace mezzo {

/// For each vector of `x` [..., width], the position of the nearest row of `codes` [count, width]:
/// int64 [...]. Distances are Euclidean, are taken in at least float32, and are never stored.
Tensor nearest_code(const Tensor& x, const Tensor& codes);

}  // namespace mezzo
