#pragma once

#include "mezzo/core/tensor.h"

namespace mezzo {

Tensor cat(const Tensors& tensors, int64_t dim = 0);
Tensor stack(const Tensors& tensors, int64_t dim = 0);

/// These return views, whose gradients are joined in one pass.
Tensors split_with_sizes(const Tensor& x, const std::vector<int64_t>& sizes, int64_t dim = 0);
/// The last piece may be smaller.
Tensors split(const Tensor& x, int64_t size, int64_t dim = 0);
/// At most `count` pieces.
Tensors chunk(const Tensor& x, int64_t count, int64_t dim = 0);
Tensors unbind(const Tensor& x, int64_t dim = 0);

}  // namespace mezzo
