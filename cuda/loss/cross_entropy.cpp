#include "mezzo/core/views.h"
#include "mezzo/cuda/jit/quick_math.h"
#include "mezzo/cuda/jit/sizes.h"
#include "mezzo/cuda/primitives.h"
#include "mezzo/lowering/regions.h"

namespace mezzo::cuda {
namespace {

constexpr int64_t kManyClasses = 1 << 14;

Grid grid_of(const prim::CrossEntropy& loss) {
  // Large blocks for long rows, so that the rows in flight fit in the cache.
  constexpr int64_t kClassesPerThread = 48, kMostThreads = 512;
  const int64_t threads = round_up(ceil_div(loss.logits.size(1), kClassesPerThread), kWarp);
  return {loss.logits.size(0), static_cast<int>(std::min(threads, kMostThreads))};
}

Arguments arguments_of(Launcher& gpu, const prim::CrossEntropy& loss) {
  const Tensor& logits = loss.logits;
  Arguments arguments;
  arguments.add(logits, logits.size(1), logits.stride(0), loss.targets, loss.ignore_index,
                loss.losses, loss.peaks, loss.log_sums, loss.spreads, loss.weights, loss.op,
                gpu.fault_log());
  return arguments;
}

std::string types_of(const prim::CrossEntropy& loss) {
  return concat(source_type(loss.logits.dtype()), ", ", source_type(loss.losses.dtype()));
}

/// Long rows would have left the cache when they are read again, so each waits in shared memory,
/// if that leaves room for a second block to load meanwhile. Otherwise 0.
int64_t bytes_to_hold_a_row(Launcher& gpu, const prim::CrossEntropy& loss) {
  constexpr int64_t kLeastBytes = 32 << 10, kOtherBytes = 2 << 10;
  const int64_t bytes = round_up(loss.logits.size(1) * size_of(loss.logits.dtype()), kWidestAccess);

  return bytes >= kLeastBytes && bytes + kOtherBytes <= gpu.most_shared_bytes() / 2 ? bytes : 0;
}

void run_on_short_rows(Launcher& gpu, const prim::CrossEntropy& loss) {
  constexpr int64_t kClassesPerLane = 8;
  const int64_t rows = loss.logits.size(0),
                lanes = power_of_two_from(ceil_div(loss.logits.size(1), kClassesPerLane));
  const auto source = [&] {
    return KernelSource{include("cross_entropy.cuh"),
                        concat("short_cross_entropy<", types_of(loss), ", ", lanes, '>')};
  };
  gpu.launch(KernelKey("short_cross_entropy", loss.logits.dtype(), lanes), source,
             {blocks_for(rows * lanes)}, arguments_of(gpu, loss).add(rows));
}

}  // namespace

void run(Launcher& gpu, const prim::CrossEntropy& loss) {
  if (loss.has_many_short_rows()) return run_on_short_rows(gpu, loss);
  const auto source = [&] {
    return KernelSource{include("cross_entropy.cuh"),
                        concat("cross_entropy<", types_of(loss), '>')};
  };
  gpu.launch(KernelKey(loss.kName, loss.logits.dtype()), source, grid_of(loss),
             arguments_of(gpu, loss));
}

void run(Launcher& gpu, const prim::CrossEntropy& loss, const prim::Region& region,
         const Tensor& rows_in_use) {
  const prim::Map map{region.epilogue, region.stored};
  const bool skips_ignored = is_zero_if_ignored(loss, map.formula);
  // Planned as a reduction along the rows would be, so that they stay a dimension of their own.
  prim::Reduce rows{.formula = map.formula,
                    .shape = loss.logits.shape(),
                    .outputs = {views::unsqueeze(loss.losses, 1)}};
  rows.formula.operands.insert(rows.formula.operands.end(), map.outputs.begin(), map.outputs.end());
  ReduceLoop plan = plan_loop(rows);
  plan.kept_is_inner = false;
  Loop loop = plan.joined();
  loop.strides.pop_back();
  const FormulaKernel kernel(map.formula, map.outputs, std::move(loop), true);

  const uint64_t of_row = kernel.fixed_along(1, 2);
  Grid grid = grid_of(loss);
  if (kernel.lanes() * size_of(loss.logits.dtype()) == kWidestAccess && kernel.is_aligned(0) &&
      map.formula.program->reads(0))
    grid.shared_bytes = bytes_to_hold_a_row(gpu, loss);
  // With many classes, exponentials take longer than memory does.
  const bool is_large = loss.logits.size(1) >= kManyClasses;
  KernelKey key(region.name(), loss.logits.dtype(), of_row, is_large, skips_ignored,
                grid.shared_bytes > 0);
  kernel.add_to(key);
  Arguments arguments = arguments_of(gpu, loss).add(rows_in_use);
  kernel.add_to(arguments);
  const auto source = [&] {
    return KernelSource{include("cross_entropy.cuh") +
                            (is_large ? quick_source(kernel, map.outputs) : kernel.source()),
                        concat("cross_entropy_and_map<", types_of(loss), ", Formula, ", of_row,
                               "ULL, ", skips_ignored, ", ", grid.shared_bytes > 0, '>')};
  };
  gpu.launch(key, source, grid, arguments);
}

}  // namespace mezzo::cuda
