#pragma once

#include "mezzo/core/primitives/spatial.h"
#include "mezzo/cuda/launcher.h"

namespace mezzo::cuda {

void run(Launcher& gpu, const prim::Resample& resample);
void run(Launcher& gpu, const prim::MaxPool& pool);

}  // namespace mezzo::cuda
