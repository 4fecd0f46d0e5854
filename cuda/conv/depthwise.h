#pragma once

#include "mezzo/core/primitives/convolution.h"
#include "mezzo/cuda/jit/launcher.h"

/// Mezzo's own kernels for one channel in each group, where cuDNN is slower in 16 bits than in 32.
namespace mezzo::cuda {

bool suits_depthwise_kernels(const prim::Convolution& convolution);

/// Volumes must have under 2^31 elements.
void run_depthwise(Launcher& gpu, prim::ConvolutionPass pass, const prim::Convolution& convolution);

}  // namespace mezzo::cuda
