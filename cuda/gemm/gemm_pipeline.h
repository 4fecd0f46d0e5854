#pragma once

#include "mezzo/core/views.h"
#include "mezzo/cuda/jit/tma.h"

namespace mezzo::cuda {

/// A tile's columns, how many warp groups take tiles in turn, and how many steps are fetched ahead.
struct GemmTiling {
  int columns, groups, stages;
};

/// Wide tiles fetch less, while a third warp group gives a costly epilogue twice as long.
inline constexpr GemmTiling kWideTiles = {192, 2, 4};
inline constexpr std::array kGemmTilings = {kWideTiles, GemmTiling{128, 3, 5}};

/// The `GemmForm` of cuda/gemm/gemm_pipeline.cuh for two 16-bit matrices, and how to launch it.
class GemmForm {
 public:
  static constexpr int64_t kRows = 128, kSharedBytes = 226 << 10;

  GemmForm(const Tensor& a, const Tensor& b, GemmTiling tiling)
      : transposes_a_(a.stride(1) != 1),
        transposes_b_(b.stride(1) == 1),
        a_(transposes_a_ ? views::transposed(a) : a),
        b_(transposes_b_ ? b : views::transposed(b)),
        tiling_(tiling) {}

  bool suits(const Launcher& gpu) const {
    return gpu.architecture() == 90 && suits_tma(a_) && suits_tma(b_);
  }

  void add_to(KernelKey& key) const {
    key.add(a_.dtype(), transposes_a_, transposes_b_, tiling_.columns, tiling_.groups,
            tiling_.stages);
  }
  std::string source() const {
    return concat("GemmForm<", source_type(a_.dtype()), ", ", transposes_a_, ", ", transposes_b_,
                  ", ", tiling_.columns, ", ", tiling_.groups, ", ", tiling_.stages, '>');
  }
  /// The two tensor maps, and the counter.
  Arguments arguments(Launcher& gpu) const {
    return Arguments().add(gpu.tensor_map(a_, kPanelColumns),
                           gpu.tensor_map(b_, transposes_b_ ? kPanelColumns : tiling_.columns),
                           gpu.counters());
  }
  Grid grid(const Launcher& gpu) const {
    constexpr int kWarpGroup = 128;
    return {.blocks = gpu.multiprocessors(),
            .threads = (tiling_.groups + 1) * kWarpGroup,
            .shared_bytes = kSharedBytes};
  }

 private:
  bool transposes_a_, transposes_b_;
  /// As they lie in memory.
  Tensor a_, b_;
  GemmTiling tiling_;
};

}  // namespace mezzo::cuda
