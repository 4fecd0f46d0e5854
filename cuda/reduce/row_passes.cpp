#include "mezzo/cuda/jit/formula_kernel.h"
#include "mezzo/cuda/jit/sizes.h"
#include "mezzo/cuda/primitives.h"
#include "mezzo/cuda/reduce/resident_rows.h"

namespace mezzo::cuda {
namespace {

constexpr int kPassThreads = 256;

/// One plan for the slots of all passes in turn, so that they all number the rows alike.
ReduceLoop plan_together(const prim::RowPasses& passes) {
  const prim::Reduce& first = passes.reductions[0];
  prim::Reduce all{.shape = first.shape, .outputs = {first.outputs[0]}};
  Operands& slots = all.formula.operands;
  slots.reserve(32);
  const auto add = [&](const auto& pass) {
    slots.insert(slots.end(), pass.formula.operands.begin(), pass.formula.operands.end());
    slots.insert(slots.end(), pass.outputs.begin(), pass.outputs.end());
  };
  for (const prim::Reduce& reduce : passes.reductions) add(reduce);
  add(passes.map);
  return plan_loop(all);
}

/// A kernel for each pass, on a loop whose outer dimensions are the kept ones.
std::vector<FormulaKernel> kernels_of(const prim::RowPasses& passes, ReduceLoop plan) {
  plan.kept_is_inner = false;
  const Loop loop = plan.joined();
  auto next = loop.strides.begin();
  std::vector<FormulaKernel> kernels;
  kernels.reserve(passes.reductions.size() + 1);
  const auto add = [&](const auto& pass, bool is_map) {
    const auto begin = next;
    next += std::ssize(pass.formula.operands) + std::ssize(pass.outputs);
    kernels.emplace_back(pass.formula, pass.outputs, Loop{loop.shape, {begin, next}}, is_map);
  };
  for (const prim::Reduce& reduce : passes.reductions) add(reduce, false);
  add(passes.map, true);
  return kernels;
}

/// How many threads share a row.
int64_t count_sharers(const ReduceLoop& plan, int lanes) {
  // Within a warp, threads combine their totals without a barrier.
  constexpr int64_t kChunksPerThread = 2, kChunksBeforeABarrier = 4;
  const int64_t chunks = count_chunks(plan.reduced.shape, lanes);
  const int64_t wanted = std::max(std::min(ceil_div(chunks, kChunksPerThread), kWarp),
                                  ceil_div(chunks, kChunksBeforeABarrier));
  const int64_t most = plan.kept_is_inner ? kPassThreads / kWarp : kPassThreads;
  return power_of_two_from(std::min(wanted, most));
}

KernelSource source_of(const prim::RowPasses& passes, const std::vector<FormulaKernel>& kernels,
                       int kept_rank) {
  KernelSource source{include("row_passes.cuh"),
                      concat("row_passes<", kPassThreads, ", ", kept_rank)};
  for (size_t i = 0; i < kernels.size(); ++i) {
    source.code += concat("namespace pass", i, " {\n", kernels[i].source(), "}\n");
    source.name += i < passes.reductions.size()
                       ? concat(", ReducePass<pass", i, "::Formula, ",
                                static_cast<int>(passes.reductions[i].reduction), '>')
                       : concat(", MapPass<pass", i, "::Formula>>");
  }
  return source;
}

}  // namespace

void run(Launcher& gpu, const prim::RowPasses& passes) {
  const auto one_by_one = [&] {
    for (const prim::Reduce& reduce : passes.reductions) run(gpu, reduce);
    for (const prim::Reduce& reduce : passes.column_sums) run(gpu, reduce);
    run(gpu, passes.map);
  };
  if (passes.map.outputs[0].numel() == 0) return one_by_one();
  if (run_on_resident_rows(gpu, passes)) return;
  if (!passes.column_sums.empty()) return one_by_one();

  // Rows that are too long for registers, or scattered, are read again by each pass, from the
  // cache.
  const ReduceLoop plan = plan_together(passes);
  const std::vector<FormulaKernel> kernels = kernels_of(passes, plan);
  const int64_t rows = plan.kept.shape.numel(), sharers = count_sharers(plan, kernels[0].lanes());
  const int64_t blocks = ceil_div(rows, kPassThreads / sharers);
  // A few long rows would leave most of the GPU idle, whereas a reduction by itself splits them.
  constexpr int64_t kLongShare = 256;
  if (blocks < gpu.multiprocessors() && plan.reduced.shape.numel() > sharers * kLongShare)
    return one_by_one();

  KernelKey key(passes.kName, plan.kept.rank(), kernels.size());
  Arguments arguments;
  arguments.add(rows, sharers, plan.kept_is_inner ? kPassThreads / sharers : 1);
  for (size_t i = 0; i < kernels.size(); ++i) {
    if (i < passes.reductions.size()) {
      key.add(passes.reductions[i].reduction);
      arguments.add(passes.reductions[i].scale);
    }
    arguments.add(count_chunks(plan.reduced.shape, kernels[i].lanes()));
    kernels[i].add_to(key);
    kernels[i].add_to(arguments);
  }
  gpu.launch(
      key, [&] { return source_of(passes, kernels, plan.kept.rank()); }, {blocks, kPassThreads},
      arguments);
}

}  // namespace mezzo::cuda
