#pragma once

#include "mezzo/ops/attention.h"

namespace mezzo {

/// The gradients of attention by query, key, value and mask, made of recorded ops so that they have
/// derivatives. `inputs` are those four, with their history; only the mask's history counts, and it
/// may be undefined. `weights` and `dropped` are what the softmax gave, before and after dropout.
/// `grads` are those of the output and of `dropped`, and either may be undefined.
Tensors taped_attention_gradients(const Tensors& inputs, const Tensor& weights,
                                  const Tensor& dropped, double scale, const Tensors& grads);

}  // namespace mezzo
