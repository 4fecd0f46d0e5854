#pragma once

#include "mezzo/core/primitives/attention.h"
#include "mezzo/cuda/jit/launcher.h"

/// Mezzo's own attention, for up to 128 queries and keys. All rows are aligned to 16 bytes.
namespace mezzo::cuda::short_attention {

bool suits(const Launcher& gpu, const prim::AttentionInputs& inputs);
void run(Launcher& gpu, const prim::Attention& forward);
void run(Launcher& gpu, const prim::AttentionBackward& backward);

}  // namespace mezzo::cuda::short_attention
