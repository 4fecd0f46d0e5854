#pragma once

#include "mezzo/core/primitives/convolution.h"
#include "mezzo/cuda/cudnn/descriptor.h"

namespace mezzo::cuda {

/// cuDNN's fastest way to run one pass of convolutions of certain shapes. Their tensors have one
/// dtype, and are aligned to cudnn::kAlignment.
class ConvolutionPlan {
 public:
  /// Times the first few engines on `convolution`, unless the winner for `name` is on disk.
  ConvolutionPlan(Gpu& gpu, prim::ConvolutionPass pass, const prim::Convolution& convolution,
                  const std::string& name, size_t most_to_time);

  void run(Gpu& gpu, const prim::Convolution& convolution) const;

 private:
  std::shared_ptr<const cudnn::Plan> plan_;
};

}  // namespace mezzo::cuda
