#pragma once

#include "mezzo/core/primitives/region.h"
#include "mezzo/cuda/gemm/gemm_pipeline.h"

namespace mezzo::cuda {

/// Runs a GEMM's region in Mezzo's own kernel, which needs Hopper and rows of whole 16-byte
/// chunks. False if it cannot. `rows_in_use` is the count of a FirstRows.
bool run_as_one_kernel(Launcher& gpu, const prim::Region& region, GemmTiling tiling,
                       const Tensor& rows_in_use = {});

}  // namespace mezzo::cuda
