#pragma once

#include "mezzo/core/primitives/ordering.h"
#include "mezzo/cuda/launcher.h"

namespace mezzo::cuda {

void run(Launcher& gpu, const prim::Sort& sort);
void run(Launcher& gpu, const prim::Scan& scan);

}  // namespace mezzo::cuda
