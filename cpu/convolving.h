#pragma once

#include "mezzo/core/primitives/convolving.h"

namespace mezzo::cpu {

void convolve(prim::ConvolutionPass pass, const prim::Convolution& convolution);
template <prim::ConvolutionPass kPass>
void run(const prim::Convolve<kPass>& convolution) {
  convolve(kPass, convolution);
}

}  // namespace mezzo::cpu
