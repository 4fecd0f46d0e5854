#pragma once

#include "mezzo/core/tensor.h"

namespace mezzo {

/// Integers accumulate in 64 bits, and floats in at least 32.
Tensor cumsum(const Tensor& x, int64_t dim, std::optional<DType> dtype = {});
Tensor cumprod(const Tensor& x, int64_t dim, std::optional<DType> dtype = {});

}  // namespace mezzo
