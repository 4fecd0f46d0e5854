#pragma once

#include "mezzo/core/tensor.h"

namespace mezzo {

/// `linear` with the weights, and the biases, of several layers of one shape set end to end, as
/// for the query, key and value of attention. The layers share one GEMM in each pass.
///
/// With `stay_stacked`, the parameters' 16-bit copies are kept that way, and not joined in every
/// call. Then, as with `linear`, the weights must not change before the backward pass.
Tensor stacked_linear(const Tensor& x, const Tensors& weights, const Tensors& biases,
                      bool stay_stacked = false);

}  // namespace mezzo
