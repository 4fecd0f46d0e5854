#pragma once

#include "mezzo/core/tensor.h"

/// Moving whole rows about, by positions that the host has worked out. No position repeats.
namespace mezzo {

/// result[i] = x[positions[i]]
Tensor take_rows(const Tensor& x, const Tensor& positions);
/// result[positions[i]] = x[i], among `count` rows that otherwise hold `padding`.
Tensor place_rows(const Tensor& x, const Tensor& positions, int64_t count, Scalar padding = 0);

}  // namespace mezzo
