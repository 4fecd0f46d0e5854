#pragma once

#include "mezzo/core/primitives/single_query.h"
#include "mezzo/cuda/launcher.h"

namespace mezzo::cuda {

void run(Launcher& gpu, const prim::SingleQueryAttention& attention);

}  // namespace mezzo::cuda
