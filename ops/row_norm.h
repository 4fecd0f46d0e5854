#pragma once

#include "mezzo/core/tensor.h"

/// These calculate in at least float32. Under autocast, layer and RMS norm return its dtype.
/// Parameters are optional, and may have any floating-point dtype.
namespace mezzo {

/// Gives each block of trailing dimensions a mean of 0 and a variance of 1.
Tensor layer_norm(const Tensor& x, const Shape& normalized_shape, const Tensor& weight = {},
                  const Tensor& bias = {}, double eps = 1e-5);
/// Gives each a mean square of 1. `eps` defaults to the precision of the calculation.
Tensor rms_norm(const Tensor& x, const Shape& normalized_shape, const Tensor& weight = {},
                std::optional<double> eps = {});

/// Divides by the p-norm along `dim`, or by `eps` if that is larger.
Tensor normalize(const Tensor& x, double p = 2, int64_t dim = 1, double eps = 1e-12);
Tensor cosine_similarity(const Tensor& a, const Tensor& b, int64_t dim = 1, double eps = 1e-8);

}  // namespace mezzo
