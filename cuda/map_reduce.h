#pragma once

#include "mezzo/core/primitives/map_reduce.h"
#include "mezzo/cuda/launcher.h"

namespace mezzo::cuda {

void run(Launcher& gpu, const prim::MapReduce& fused);

}  // namespace mezzo::cuda
