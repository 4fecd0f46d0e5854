#pragma once

#include "mezzo/core/primitives/region.h"
#include "mezzo/cuda/jit/launcher.h"

namespace mezzo::cuda {

/// Runs a GEMM and its epilogue as one kernel. False, with nothing done, unless the GPU is a Hopper
/// and the operands lie as that kernel needs.
bool run_as_one_kernel(Launcher& gpu, const prim::Region& region);

}  // namespace mezzo::cuda
