#pragma once

#include "mezzo/core/primitives/attention.h"

/// How fused attention lays its results out. A backend that plans ahead has to know that too.
namespace mezzo {

/// Uninitialised, with heads and tokens in the order that `model` has them. Heads that were split
/// off a projection can then be joined again without a copy.
Tensor empty_heads(const Shape& shape, const Tensor& model);

/// Where the three inputs are the thirds of one tensor, so are their gradients, which the op that
/// cut that tensor then need not join.
Tensors empty_gradients(const Tensor& query, const Tensor& key, const Tensor& value);

/// That of the mask, in the scores' shape, from what the backward pass stores.
Formula mask_gradient(const prim::AttentionBackward& backward);

}  // namespace mezzo
