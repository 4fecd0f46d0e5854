#pragma once

#include "mezzo/core/formula.h"

/// Copies in which elements move, repeat or are left out.
namespace mezzo {

Tensor flip(const Tensor& x, const Shape& dims);
/// Turns `quarters` times from the first of two dimensions towards the second.
Tensor rot90(const Tensor& x, int64_t quarters = 1, const Shape& dims = {0, 1});
/// Without `dims`, rolls the flattened tensor.
Tensor roll(const Tensor& x, const Shape& shifts, const Shape& dims = {});
Tensor repeat(const Tensor& x, const Shape& counts);
/// As repeat, but missing leading counts are 1.
Tensor tile(const Tensor& x, const Shape& counts);
/// Repeats each slice where it is. A vector of `counts` waits for the device, unless `total` gives
/// their sum.
Tensor repeat_interleave(const Tensor& x, const Operand& counts, std::optional<int64_t> dim = {},
                         std::optional<int64_t> total = {});

/// Zeros above, or below, the diagonal that lies `offset` to the right of the main one.
Tensor tril(const Tensor& x, int64_t offset = 0);
Tensor triu(const Tensor& x, int64_t offset = 0);
/// The matrices that have the last dimension of `x` as a diagonal.
Tensor diag_embed(const Tensor& x, int64_t offset = 0, int64_t dim1 = -2, int64_t dim2 = -1);
/// A matrix from a vector, or a vector from a matrix.
Tensor diag(const Tensor& x, int64_t offset = 0);

}  // namespace mezzo
