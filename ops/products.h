#pragma once

#include "mezzo/core/tensor.h"

/// Products that are composed from matmul.
namespace mezzo {

Tensor dot(const Tensor& a, const Tensor& b);
Tensor mv(const Tensor& matrix, const Tensor& vector);
Tensor outer(const Tensor& a, const Tensor& b);
/// beta x + alpha a b. A `beta` of 0 keeps even a NaN in `x` out.
Tensor addmm(const Tensor& x, const Tensor& a, const Tensor& b, Scalar beta = 1, Scalar alpha = 1);
Tensor baddbmm(const Tensor& x, const Tensor& a, const Tensor& b, Scalar beta = 1,
               Scalar alpha = 1);

/// The `p`-norm distances between the rows of [..., P, M] and [..., R, M], as [..., P, R].
/// Euclidean ones come from a product if `by_matmul`, which by default holds beyond 25 rows.
Tensor cdist(const Tensor& a, const Tensor& b, double p = 2, std::optional<bool> by_matmul = {});

}  // namespace mezzo
