#pragma once

#include "mezzo/core/primitives/region.h"
#include "mezzo/cuda/jit/launcher.h"

namespace mezzo::cuda {

/// The epilogue of a convolution's or a pool's region, as the `Epilogue` struct that Mezzo's own
/// kernels apply to their sums before they store them. It may be absent, and must otherwise compute
/// in float32. If its first operand is not the target, the sums themselves are stored there too.
class EpilogueKernel {
 public:
  EpilogueKernel(const Formula& epilogue, const Tensor& target);

  void add_to(KernelKey& key) const;
  void add_to(Arguments& arguments) const;
  std::string source() const;

 private:
  const Formula& epilogue_;
  DType stored_;
  bool keeps_;
};

/// A region's epilogue, for a kernel whose target is the region's one stored tensor.
Formula epilogue_of(const prim::Region& region);

}  // namespace mezzo::cuda
