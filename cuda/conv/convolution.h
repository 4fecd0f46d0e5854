#pragma once

#include "mezzo/core/primitives/region.h"
#include "mezzo/cuda/runtime/gpu.h"

/// What the choice of a convolution's method shares with that of a region's.
namespace mezzo::cuda {

/// Launches Mezzo's own kernels on aligned tensors. The epilogue is optional, and an
/// EpilogueKernel's, whose target takes the place of the convolution's result.
using OwnKernels =
    std::function<void(Launcher&, const prim::Convolution&, const Formula& epilogue)>;

/// Everything that a choice depends on, in words.
std::string name_of_problem(prim::ConvolutionPass pass, const prim::Convolution& c);
bool needs_pieces(const prim::Convolution& c);

/// Those of the method that has been chosen for this problem, if they take an epilogue.
OwnKernels kernels_with_epilogue(Gpu& gpu, prim::ConvolutionPass pass, const prim::Convolution& c);

/// Launches on `batch`, a KernelBatch, whatever running this work would have to compile.
void add_candidates(Launcher& batch, Gpu& gpu, prim::ConvolutionPass pass,
                    const prim::Convolution& c);
void add_candidates(Launcher& batch, Gpu& gpu, prim::ConvolutionPass pass,
                    const prim::Region& region);

/// Times the ways to run a region whose tensors have no memory. Gives the parts that the fastest
/// wants its sums to have, or nothing if that is to run the convolution and the epilogue apart.
std::optional<int64_t> choose_for_region(Gpu& gpu, prim::ConvolutionPass pass,
                                         const prim::Region& region);

}  // namespace mezzo::cuda
