#pragma once

#include "mezzo/core/primitives/attention.h"
#include "mezzo/cuda/jit/launcher.h"

/// The structs of cuda/attention/attention_arguments.cuh.
namespace mezzo::cuda {

Arguments arguments_of(const prim::Attention& forward);
Arguments arguments_of(const prim::AttentionBackward& backward);

inline bool masks_each_query(const prim::AttentionInputs& inputs) {
  return inputs.mask.defined() && inputs.mask.size(2) > 1 && inputs.mask.stride(2) != 0;
}

}  // namespace mezzo::cuda
