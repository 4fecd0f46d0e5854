#pragma once

#include "mezzo/ops/random.h"

namespace mezzo {

Tensor randperm(int64_t count, DType dtype = kInt64, Device device = kCPU,
                const OptionalGenerator& generator = {});

/// Draws `count` positions from each row of `weights`, which need not sum to 1.
Tensor multinomial(const Tensor& weights, int64_t count, bool replacement = false,
                   const OptionalGenerator& generator = {});

}  // namespace mezzo
