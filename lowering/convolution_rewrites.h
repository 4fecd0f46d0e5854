#pragma once

#include <functional>
#include <vector>

#include "mezzo/core/primitives/convolution.h"

/// Ways to compute a convolution through others that suit a device better. They hold on any
/// backend, which decides when to use them.
namespace mezzo {

/// Runs the pass in question on a problem that stands in for the original.
using ConvolutionRunner = std::function<void(const prim::Convolution&)>;

/// A convolution with more channels in each group, whose weight is zero except for copies of the
/// original weight. It multiplies more, but in shapes that fill a tensor core.
struct ConvolutionRewrite {
  const char* name;
  /// A tensor that grows gains channels of zeros. One that does not is the same memory.
  Shape input, weight, output;
  prim::ConvolutionGeometry geometry;
  /// The original weight, reshaped to `original`, is broadcast to `copies` in the new one.
  Shape original;
  Layout copies;

  void run(prim::ConvolutionPass pass, const prim::Convolution& convolution,
           const ConvolutionRunner& runner) const;
};

/// Those that apply, likeliest winner first, on a device that wants `multiple`s of channels.
std::vector<ConvolutionRewrite> rewrites_of(const prim::Convolution& convolution, int64_t multiple);

/// Runs a pointwise convolution of one group as a GEMM.
void run_as_gemm(prim::ConvolutionPass pass, const prim::Convolution& convolution);

/// Halves the batch, and then the outermost axis, until no volume has over `most_elements`.
void run_in_pieces(prim::ConvolutionPass pass, const prim::Convolution& convolution,
                   int64_t most_elements, const ConvolutionRunner& runner);

}  // namespace mezzo
