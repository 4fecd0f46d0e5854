#pragma once

#include "mezzo/core/primitives/region.h"
#include "mezzo/cuda/conv/implicit_tiling.h"

/// Mezzo's kernel for wide 16-bit convolutions on Hopper, which takes epilogues with sums, and for
/// a pointwise one a prologue.
namespace mezzo::cuda {

/// None if the kernel does not take the region. The region's sums may have any number of parts.
std::vector<ImplicitTiling> implicit_tilings(const Launcher& gpu, prim::ConvolutionPass pass,
                                             const prim::Convolution& c,
                                             const prim::Region& region);

/// The convolution's tensors are aligned, and the region's sums have the tiling's parts.
void run_implicit_gemm(Launcher& gpu, const ImplicitTiling& tiling, const prim::Convolution& c,
                       const prim::Region& region);
/// With no epilogue.
void run_implicit_gemm(Launcher& gpu, const ImplicitTiling& tiling, const prim::Convolution& c);

}  // namespace mezzo::cuda
