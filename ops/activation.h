#pragma once

#include "mezzo/core/tensor.h"

namespace mezzo {

Tensor relu(const Tensor& x);
const Tensor& relu_(const Tensor& x);

}  // namespace mezzo
