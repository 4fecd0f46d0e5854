#pragma once

#include "mezzo/core/primitives/convolution.h"
#include "mezzo/cuda/jit/launcher.h"

namespace mezzo::cuda {

/// The epilogue of a convolution's or a pool's region, as the `Epilogue` struct that Mezzo's own
/// kernels apply to their sums before they store them. It may be absent, and must otherwise compute
/// in float32.
class EpilogueKernel {
 public:
  EpilogueKernel(const Formula& epilogue, DType stored) : epilogue_(epilogue), stored_(stored) {}

  void add_to(KernelKey& key) const;
  void add_to(Arguments& arguments) const;
  std::string source() const;

 private:
  const Formula& epilogue_;
  DType stored_;
};

}  // namespace mezzo::cuda
