#include "mezzo/core/views.h"
#include "mezzo/cuda/jit/formula_kernel.h"
#include "mezzo/cuda/jit/sizes.h"
#include "mezzo/cuda/primitives.h"

namespace mezzo::cuda {
namespace {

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
                loss.losses, loss.peaks, loss.log_sums, loss.kName, gpu.fault_log());
  return arguments;
}

std::string types_of(const prim::CrossEntropy& loss) {
  return concat(source_type(loss.logits.dtype()), ", ", source_type(loss.losses.dtype()));
}

}  // namespace

void run(Launcher& gpu, const prim::CrossEntropy& loss) {
  const auto source = [&] {
    return KernelSource{include("cross_entropy.cuh"),
                        concat("cross_entropy<", types_of(loss), '>')};
  };
  gpu.launch(KernelKey(loss.kName, loss.logits.dtype()), source, grid_of(loss),
             arguments_of(gpu, loss));
}

void run(Launcher& gpu, const prim::CrossEntropyAndMap& fused) {
  const auto& [loss, map, is_zero_if_ignored] = fused;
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
  KernelKey key(fused.kName, loss.logits.dtype(), of_row, is_zero_if_ignored);
  kernel.add_to(key);
  Arguments arguments = arguments_of(gpu, loss);
  kernel.add_to(arguments);
  const auto source = [&] {
    return KernelSource{include("cross_entropy.cuh") + kernel.source(),
                        concat("cross_entropy_and_map<", types_of(loss), ", Formula, ", of_row,
                               "ULL, ", is_zero_if_ignored, '>')};
  };
  gpu.launch(key, source, grid_of(loss), arguments);
}

}  // namespace mezzo::cuda
