#pragma once

#include "mezzo/core/primitives/convolution.h"
#include "mezzo/cuda/jit/launcher.h"

/// Mezzo's own kernels for one channel in each group, where cuDNN is slower in 16 bits than in 32.
namespace mezzo::cuda {

bool suits_depthwise_kernels(const prim::Convolution& convolution);

/// Volumes must have under 2^31 elements.
void run_depthwise(Launcher& gpu, prim::ConvolutionPass pass, const prim::Convolution& convolution);

/// Faster kernels for images with a stride of 1 and a filter that fits in registers. Tensors must
/// be aligned, and `formula` is an optional epilogue.
bool suits_sliding_depthwise(const prim::Convolution& c);
void run_sliding_depthwise(Launcher& gpu, prim::ConvolutionPass pass, const prim::Convolution& c,
                           const Formula& formula = {});

}  // namespace mezzo::cuda
