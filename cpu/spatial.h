#pragma once

#include "mezzo/core/primitives/spatial.h"

namespace mezzo::cpu {

void convolve(prim::ConvolutionPass pass, const prim::Convolution& convolution);
template <prim::ConvolutionPass kPass>
void run(const prim::Convolve<kPass>& convolution) {
  convolve(kPass, convolution);
}

void run(const prim::Resample& resample);
void run(const prim::MaxPool& pool);

}  // namespace mezzo::cpu
