#include "mezzo/cuda/gemm/tall_gemms.h"

#include "mezzo/cuda/jit/sizes.h"

namespace mezzo::cuda {
namespace {

/// As cuda/gemm/tall_gemms.cuh has it.
struct TallTiling {
  static constexpr int64_t kTile = 16, kStages = 4, kWarps = 8;
  /// All stages fit the shared memory of any GPU.
  static constexpr int64_t kMostStageBytes = 24 << 10;

  /// The warps divide the sums so that each has the fewest, and then loads the least.
  static TallTiling of(int64_t m, int64_t n) {
    TallTiling best{m, n, 1};
    const auto cost = [](const TallTiling& t) {
      return std::pair(t.tiles_down() * t.tiles_across(), t.tiles_down() + t.tiles_across());
    };
    for (TallTiling other = best; other.warps_down <= kWarps; other.warps_down *= 2) {
      if (cost(other) < cost(best)) best = other;
    }
    return best;
  }

  int64_t warps_across() const { return kWarps / warps_down; }
  int64_t tiles_down() const { return ceil_div(m, kTile * warps_down); }
  int64_t tiles_across() const { return ceil_div(n, kTile * warps_across()); }
  int64_t row_bytes() const {
    return 2 * kTile * (tiles_down() * warps_down + tiles_across() * warps_across() + 1);
  }
  int64_t stage_rows() const { return kMostStageBytes / row_bytes() / kTile * kTile; }

  int64_t m, n, warps_down;
};

}  // namespace

bool run_together(Launcher& gpu, const prim::TallGemms& batch) {
  Arguments arguments;
  for (const auto& [left, right, out, column_sums] : batch.gemms) {
    if ((address_of(left) | address_of(right)) % kWidestAccess != 0) return false;
    arguments.add(left, right, out, column_sums);
  }
  const prim::TallGemms::Gemm& first = batch.gemms[0];
  const TallTiling tiling = TallTiling::of(first.out.size(0), first.out.size(1));
  const int64_t count = std::ssize(batch.gemms), rows = first.left.size(0),
                sums = (tiling.n + 1) * tiling.m;
  const int64_t most_parts = std::max<int64_t>(gpu.multiprocessors() / count, 1),
                rows_of_part = round_up(ceil_div(rows, most_parts), tiling.stage_rows()),
                parts = ceil_div(rows, rows_of_part);
  const Tensor partials = empty({count, parts, sums}, kFloat32, first.out.device());
  arguments.add(partials, rows, rows_of_part, parts);

  const auto launch = [&](const char* kernel, const Grid& grid) {
    const DType dtype = first.left.dtype();
    const auto source = [&] {
      return KernelSource{include("tall_gemms.cuh"),
                          concat(kernel, "<TallGemm<", source_type(dtype), ", ", count, ", ",
                                 tiling.m, ", ", tiling.n, ", ", tiling.warps_down, ", ",
                                 tiling.warps_across(), ", ", tiling.stage_rows(), ">>")};
    };
    gpu.launch(KernelKey(kernel, dtype, count, tiling.m, tiling.n), source, grid, arguments);
  };
  launch("tall_gemms",
         {.blocks = parts,
          .threads = TallTiling::kWarps * kWarp,
          .layers = count,
          .shared_bytes = TallTiling::kStages * tiling.stage_rows() * tiling.row_bytes()});
  launch("tall_gemm_totals", {.blocks = blocks_for(sums), .layers = count});
  return true;
}

}  // namespace mezzo::cuda
