#pragma once

#include "mezzo/core/tensor.h"

/// The everyday ways to dispatch Matmul. None of them reaches the tape.
namespace mezzo {

/// out = a b + bias, or out += a b, as prim::Matmul describes.
void multiply_into(const Tensor& out, const Tensor& a, const Tensor& b, const Tensor& bias = {},
                   bool accumulate = false);

/// a b as a new contiguous tensor, for matrices or equal batches of them, in any dtype. Sizes that
/// the device dislikes are padded with zeros where that pays.
Tensor multiply(const Tensor& a, const Tensor& b, DType result);

/// The multiple to which the sizes of an [m, k] by [k, n] GEMM should be padded; 1 for none.
int64_t padding_multiple(int64_t m, int64_t k, int64_t n, DType dtype, Device device);

}  // namespace mezzo
