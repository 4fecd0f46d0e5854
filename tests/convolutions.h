#pragma once

#include <random>

#include "mezzo/lowering/convolution_rewrites.h"
#include "mezzo/tests/support.h"

namespace mezzo::testing {

inline constexpr std::array kConvolutionPasses = {prim::ConvolutionPass::kOutput,
                                                  prim::ConvolutionPass::kInputGradient,
                                                  prim::ConvolutionPass::kWeightGradient};

/// With random values in all three tensors.
prim::Convolution convolution_of(const Shape& input, const Shape& weight,
                                 const prim::ConvolutionGeometry& geometry, DType dtype,
                                 Device device = kCPU);

/// Unlike the standard's distributions, this gives the same numbers with every library.
inline int64_t random_between(std::mt19937& random, int64_t least, int64_t most) {
  return least + static_cast<int64_t>(random() % (most - least + 1));
}

/// Few channels, and small sizes that are often odd or smaller than the kernel.
prim::Convolution random_convolution(std::mt19937& random, bool dilated, DType dtype,
                                     Device device = kCPU);

void dispatch_pass(prim::ConvolutionPass pass, const prim::Convolution& convolution);

std::string describe(prim::ConvolutionPass pass, const prim::Convolution& convolution);

}  // namespace mezzo::testing
