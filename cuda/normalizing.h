#pragma once

#include "mezzo/core/primitives/normalizing.h"
#include "mezzo/cuda/launcher.h"

namespace mezzo::cuda {

void run(Launcher& gpu, const prim::RowPasses& passes);

}  // namespace mezzo::cuda
