#pragma once

#include "mezzo/core/primitives/basic.h"
#include "mezzo/cuda/jit/launcher.h"

namespace mezzo::cuda {

/// Whether this is a batch of 16-bit GEMMs whose rows are not aligned, which rules out cuBLAS's
/// fast kernels.
bool suits_small_gemms(const prim::Matmul& gemm);

/// Takes any strides, and pads the matrices only as it loads them.
void run_small_gemms(Launcher& gpu, const prim::Matmul& gemm);

}  // namespace mezzo::cuda
