#pragma once

#include "mezzo/cuda/runtime/gpu.h"
#include "mezzo/lowering/thin_gemm.h"

namespace mezzo::cuda {

/// The `ThinGemm` of cuda/gemm/thin_gemm.cuh for one problem.
struct ThinKernel {
  explicit ThinKernel(const ThinGemm& gemm);

  void add_to(KernelKey& key) const;
  void add_to(Arguments& arguments) const;
  std::string type() const;

  const ThinGemm& gemm;
  bool dots;
  /// How many elements one load takes, and how many threads load neighbouring runs.
  int64_t lanes, team;
};

/// Runs a GEMM of which one size is 1 on Mezzo's own kernels, unless `library` is faster. False
/// if it has done nothing.
bool run_if_thin(Gpu& gpu, const prim::Matmul& gemm,
                 const std::function<void(const prim::Matmul&)>& library);

}  // namespace mezzo::cuda
