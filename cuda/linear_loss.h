#pragma once

#include "mezzo/core/primitives/linear_loss.h"
#include "mezzo/cuda/launcher.h"

/// For Hopper alone.
namespace mezzo::cuda {

void run(Launcher& gpu, const prim::LinearLoss& loss);
void run(Launcher& gpu, const prim::LinearLossBackward& backward);

}  // namespace mezzo::cuda
