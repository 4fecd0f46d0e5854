#pragma once

#include "mezzo/core/primitives/basic.h"
#include "mezzo/cuda/gpu.h"

namespace mezzo::cuda {

void run(Gpu& gpu, const prim::Matmul& matmul);

}  // namespace mezzo::cuda
