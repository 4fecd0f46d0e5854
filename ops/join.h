#pragma once

#include "mezzo/core/tensor.h"

namespace mezzo {

Tensor cat(const Tensors& tensors, int64_t dim = 0);
Tensor stack(const Tensors& tensors, int64_t dim = 0);

}  // namespace mezzo
