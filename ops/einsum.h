#pragma once

#include "mezzo/core/tensor.h"

namespace mezzo {

/// Einstein summation, as in "bhqd,bhkd->bhqk". Operands are contracted from left to right, each
/// pair by one matmul.
Tensor einsum(std::string_view equation, const Tensors& operands);

/// Contracts `a_dims` of `a` with `b_dims` of `b`.
Tensor tensordot(const Tensor& a, const Tensor& b, const Shape& a_dims, const Shape& b_dims);

}  // namespace mezzo
