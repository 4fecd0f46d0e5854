#pragma once

#include "mezzo/core/primitives/convolving.h"
#include "mezzo/cuda/gpu.h"

namespace mezzo::cuda {

bool rounds_weight_gradient(Gpu& gpu, const prim::Convolution& convolution);
void convolve(Gpu& gpu, prim::ConvolutionPass pass, const prim::Convolution& convolution);
template <prim::ConvolutionPass kPass>
void run(Gpu& gpu, const prim::Convolve<kPass>& convolution) {
  convolve(gpu, kPass, convolution);
}

}  // namespace mezzo::cuda
