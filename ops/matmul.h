#pragma once

#include "mezzo/core/tensor.h"

namespace mezzo {

/// NumPy's rules: vectors, matrices, and batches of matrices that broadcast.
Tensor matmul(const Tensor& a, const Tensor& b);
Tensor mm(const Tensor& a, const Tensor& b);
Tensor bmm(const Tensor& a, const Tensor& b);

/// x weight' + bias, over the last dimension of `x`.
Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias = {});

}  // namespace mezzo
