#pragma once

#include "mezzo/core/tensor.h"

namespace mezzo {

// Both calculate in at least float32. With `dtype`, the input is first taken to be of that type.
Tensor softmax(const Tensor& x, int64_t dim, std::optional<DType> dtype = {});
Tensor log_softmax(const Tensor& x, int64_t dim, std::optional<DType> dtype = {});

}  // namespace mezzo
