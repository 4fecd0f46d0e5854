#pragma once

#include "mezzo/core/primitives/attention.h"
#include "mezzo/cuda/jit/launcher.h"

/// Mezzo's kernels for Hopper, for sequences of any length. The rows of each head must be aligned.
namespace mezzo::cuda::flash_attention {

bool suits(const Launcher& gpu, const prim::AttentionInputs& inputs);
void run(Launcher& gpu, const prim::Attention& forward);
void run(Launcher& gpu, const prim::AttentionBackward& backward);

}  // namespace mezzo::cuda::flash_attention
