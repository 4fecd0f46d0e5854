#pragma once

#include "mezzo/cuda/conv/direct_tiling.h"

namespace mezzo::cuda {

/// Mezzo's own tensor-core kernels for groups of few channels. A library gathers every window from
/// global memory and pads it to its tiles; these read the source once, and apply the epilogue too.
class DirectConvolution {
 public:
  explicit DirectConvolution(const DirectTiling& tiling)
      : tiling_(tiling), problem_(tiling.source()), key_("direct", tiling.pass) {
    key_.add_text(problem_);
  }

  /// Volumes must be aligned to 16 bytes, and have under 2^31 elements.
  void run(Launcher& gpu, const prim::Convolution& convolution, const Formula& formula = {}) const;

 private:
  Arguments volumes(const Tensor& source, const Tensor& target) const;
  Grid grid() const;
  void run_weight_gradient(Launcher& gpu, const prim::Convolution& convolution) const;

  DirectTiling tiling_;
  std::string problem_;
  KernelKey key_;
};

}  // namespace mezzo::cuda
