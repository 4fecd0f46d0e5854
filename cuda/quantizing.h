#pragma once

#include "mezzo/core/primitives/quantizing.h"
#include "mezzo/cuda/launcher.h"

namespace mezzo::cuda {

void run(Launcher& gpu, const prim::NearestCode& search);

}  // namespace mezzo::cuda
