#pragma once

#include "mezzo/core/tensor.h"

/// Reductions of a function of each element. Empty `dims` means all dimensions.
namespace mezzo {

/// The sum of squared deviations is divided by the count less `correction`.
Tensor var(const Tensor& x, const Shape& dims = {}, double correction = 1, bool keepdim = false);
Tensor stddev(const Tensor& x, const Shape& dims = {}, double correction = 1, bool keepdim = false);
/// `order` may be 0, negative or infinite.
Tensor vector_norm(const Tensor& x, double order = 2, const Shape& dims = {}, bool keepdim = false);
Tensor logsumexp(const Tensor& x, const Shape& dims = {}, bool keepdim = false);

/// As sum and mean, passing over NaN.
Tensor nansum(const Tensor& x, const Shape& dims = {}, bool keepdim = false);
Tensor nanmean(const Tensor& x, const Shape& dims = {}, bool keepdim = false);

}  // namespace mezzo
