#pragma once

#include "mezzo/lowering/convolution_rewrites.h"

namespace mezzo {

/// A strided convolution as one of stride 1: the positions that a stride steps over become
/// channels, and the kernel shrinks to match. For a transposed layer, whose output is the input's
/// gradient, that is a sub-pixel convolution.
struct SpaceToDepth {
  /// Nothing unless there is a stride, one group and no dilation. Channels are padded to
  /// `multiple`.
  static std::optional<SpaceToDepth> of(const prim::Convolution& convolution, int64_t multiple);

  void run(prim::ConvolutionPass pass, const prim::Convolution& convolution,
           const ConvolutionRunner& runner) const;

  /// The output stays as it is. Padding along a strided axis is written into the input.
  Shape input, weight;
  prim::ConvolutionGeometry geometry;
};

}  // namespace mezzo
