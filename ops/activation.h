#pragma once

#include <string_view>

#include "mezzo/core/tensor.h"

/// With `inplace`, the result is written to `x`, which is returned.
namespace mezzo {

Tensor relu(const Tensor& x, bool inplace = false);
const Tensor& relu_(const Tensor& x);
Tensor relu6(const Tensor& x, bool inplace = false);
Tensor leaky_relu(const Tensor& x, double negative_slope = 0.01, bool inplace = false);
/// `weight` holds one slope, or one for each entry of dimension 1.
Tensor prelu(const Tensor& x, const Tensor& weight);

Tensor elu(const Tensor& x, double alpha = 1, bool inplace = false);
Tensor celu(const Tensor& x, double alpha = 1, bool inplace = false);
Tensor selu(const Tensor& x, bool inplace = false);

/// `approximate` is "none" or "tanh".
Tensor gelu(const Tensor& x, std::string_view approximate = "none");
Tensor silu(const Tensor& x, bool inplace = false);
Tensor mish(const Tensor& x, bool inplace = false);
/// Linear where beta x exceeds `threshold`.
Tensor softplus(const Tensor& x, double beta = 1, double threshold = 20);
Tensor softsign(const Tensor& x);
Tensor logsigmoid(const Tensor& x);

Tensor hardtanh(const Tensor& x, double min_val = -1, double max_val = 1, bool inplace = false);
Tensor hardsigmoid(const Tensor& x, bool inplace = false);
Tensor hardswish(const Tensor& x, bool inplace = false);

/// The first half of `dim`, gated by the sigmoid of the second.
Tensor glu(const Tensor& x, int64_t dim = -1);

}  // namespace mezzo
