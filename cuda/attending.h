#pragma once

#include "mezzo/core/primitives/attending.h"
#include "mezzo/cuda/launcher.h"

namespace mezzo::cuda {

void run(Launcher& gpu, prim::Attention forward);
void run(Launcher& gpu, prim::AttentionBackward backward);

}  // namespace mezzo::cuda
