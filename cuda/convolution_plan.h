#pragma once

#include "mezzo/core/primitives/convolving.h"
#include "mezzo/cuda/gpu.h"

namespace mezzo::cuda {

/// One of cuDNN's ways to run one pass of convolutions of certain shapes.
class ConvolutionPlan {
 public:
  using Descriptor = Owned<cudnnBackendDescriptor_t, cudnnBackendDestroyDescriptor>;

  /// Up to `most` plans, in the order of cuDNN's heuristics; none if it has no kernel.
  static std::vector<ConvolutionPlan> find(Gpu& gpu, prim::ConvolutionPass pass,
                                           const prim::Convolution& convolution, size_t most);

  ConvolutionPlan(Descriptor plan, int64_t workspace_bytes)
      : plan_(std::move(plan)), workspace_bytes_(workspace_bytes) {}

  /// The tensors' addresses must be multiples of kAlignment.
  void run(Gpu& gpu, const prim::Convolution& convolution) const;

  static constexpr int64_t kAlignment = 16;

 private:
  Descriptor plan_;
  int64_t workspace_bytes_;
};

}  // namespace mezzo::cuda
