#pragma once

#include "mezzo/cuda/conv/sliding_tiling.h"

/// Mezzo's kernels for depthwise convolutions of images whose filter fits in registers. Those for
/// the output and the input's gradient take epilogues with sums. Tensors must be aligned.
namespace mezzo::cuda {

/// The region's sums have the tiling's parts.
void run_sliding_depthwise(Launcher& gpu, const SlidingTiling& tiling, const prim::Convolution& c,
                           const prim::Region& region);
/// Any pass, with no epilogue.
void run_sliding_depthwise(Launcher& gpu, const SlidingTiling& tiling, const prim::Convolution& c);

}  // namespace mezzo::cuda
