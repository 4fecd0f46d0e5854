#pragma once

#include "mezzo/core/primitives/spatial.h"
#include "mezzo/cuda/gpu.h"

namespace mezzo::cuda {

void convolve(Gpu& gpu, prim::ConvolutionPass pass, const prim::Convolution& convolution);
template <prim::ConvolutionPass kPass>
void run(Gpu& gpu, const prim::Convolve<kPass>& convolution) {
  convolve(gpu, kPass, convolution);
}

void run(Launcher& gpu, const prim::Resample& resample);
void run(Launcher& gpu, const prim::MaxPool& pool);

}  // namespace mezzo::cuda
