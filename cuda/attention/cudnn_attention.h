#pragma once

#include "mezzo/core/primitives/attention.h"
#include "mezzo/cuda/runtime/gpu.h"

/// cuDNN's fused attention. The rows of all sequences are aligned to 16 bytes, and the gradient of
/// the output is laid out like the output.
namespace mezzo::cuda::cudnn {

bool suits(const Gpu& gpu, const prim::AttentionInputs& inputs);
/// These raise Unsupported if cuDNN has no kernel after all. They dispatch what `run` would first.
void plan(Gpu& gpu, const prim::Attention& forward);
void plan(Gpu& gpu, const prim::AttentionBackward& backward);

void run(Gpu& gpu, const prim::Attention& forward);
void run(Gpu& gpu, const prim::AttentionBackward& backward);

}  // namespace mezzo::cuda::cudnn
