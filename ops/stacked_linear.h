#pragma once

#include "mezzo/core/tensor.h"

namespace mezzo {

/// `linear` with the weights, and the biases, of several layers of one shape set end to end, as
/// for the query, key and value of attention. The layers share one product in each pass.
Tensor stacked_linear(const Tensor& x, const Tensors& weights, const Tensors& biases);

}  // namespace mezzo
