#pragma once

#include "mezzo/core/primitives/convolution.h"
#include "mezzo/cuda/jit/launcher.h"

/// Mezzo's kernel for the weight's gradient of a wide 16-bit convolution on Hopper, with a stride
/// of 1 and three taps in a line. It reads each operand once for a plane of taps.
namespace mezzo::cuda {

bool suits_halo_weight_gradient(const Launcher& gpu, const prim::Convolution& c);
/// The tensors are aligned.
void run_halo_weight_gradient(Launcher& gpu, const prim::Convolution& c);

}  // namespace mezzo::cuda
