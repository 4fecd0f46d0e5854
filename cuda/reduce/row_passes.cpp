#include "mezzo/cuda/elementwise/tiles.h"
#include "mezzo/cuda/jit/formula_kernel.h"
#include "mezzo/cuda/jit/sizes.h"
#include "mezzo/cuda/primitives.h"
#include "mezzo/cuda/reduce/resident_rows.h"

namespace mezzo::cuda {
namespace {

/// Larger blocks keep fewer long rows in flight, which then stay in the cache from pass to pass.
int threads_for(const ReduceLoop& plan) {
  constexpr int64_t kLongRow = 8192, kLongColumn = 128;
  return plan.reduced.shape.numel() > (plan.kept_is_inner ? kLongColumn : kLongRow) ? 1024 : 256;
}

/// How many chunks a thread loads at once.
int chunks_at_once(const FormulaKernel& kernel, const ReduceLoop& plan, int64_t sharers) {
  constexpr int64_t kBytesTogether = 48;
  const int64_t share = ceil_div(count_chunks(plan.reduced.shape, kernel.lanes()), sharers);
  const uint64_t fixed = kernel.fixed_along(plan.kept.rank(), kernel.loop().rank());
  return std::min<int>(kernel.chunks_together(fixed, kBytesTogether), share > 4   ? 8
                                                                      : share > 2 ? 4
                                                                                  : 2);
}

/// The passes with their large operands all laid out like the result, unless they are already.
std::optional<prim::RowPasses> in_one_layout(Launcher& gpu, const prim::RowPasses& passes) {
  const Tensor& model = passes.map.outputs[0];
  const auto is_crossed = [&](const auto& pass) {
    return std::ranges::any_of(pass.formula.operands,
                               [&](const Operand& x) { return runs_across(x, model); });
  };
  // With rows of one element, a total looks like such an operand.
  if ((!is_crossed(passes.map) && std::ranges::none_of(passes.reductions, is_crossed)) ||
      passes.reductions[0].outputs[0].shape() == model.shape())
    return std::nullopt;
  prim::RowPasses alike = passes;
  std::vector<Formula*> formulas = {&alike.map.formula};
  for (auto* reductions : {&alike.reductions, &alike.column_sums}) {
    for (prim::Reduce& reduce : *reductions) formulas.push_back(&reduce.formula);
  }
  lay_out_like(gpu, model, formulas);
  return alike;
}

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
  const int64_t most = threads_for(plan) / (plan.kept_is_inner ? kWarp : 1);
  return power_of_two_from(std::min(wanted, most));
}

KernelSource source_of(const prim::RowPasses& passes, const std::vector<FormulaKernel>& kernels,
                       const ReduceLoop& plan, int64_t sharers) {
  KernelSource source{include("row_passes.cuh"),
                      concat("row_passes<", threads_for(plan), ", ", plan.kept.rank())};
  for (size_t i = 0; i < kernels.size(); ++i) {
    source.code += concat("namespace pass", i, " {\n", kernels[i].source(), "}\n");
    const std::string rows =
        concat("RowLoop<pass", i, "::Formula, ", kernels[i].is_whole(), ", ",
               kernels[i].fixed_along(plan.kept.rank(), kernels[i].loop().rank()), "ULL, ",
               chunks_at_once(kernels[i], plan, sharers), '>');
    source.name += i < passes.reductions.size()
                       ? concat(", ReducePass<", rows, ", ",
                                static_cast<int>(passes.reductions[i].reduction), '>')
                       : concat(", MapPass<", rows, ">>");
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
  if (const std::optional<prim::RowPasses> alike = in_one_layout(gpu, passes))
    return run(gpu, *alike);
  if (run_on_resident_rows(gpu, passes)) return;
  if (!passes.column_sums.empty()) return one_by_one();

  // Rows that are too long for registers, or scattered, are read again by each pass, from the
  // cache.
  const ReduceLoop plan = plan_together(passes);
  const std::vector<FormulaKernel> kernels = kernels_of(passes, plan);
  const int64_t rows = plan.kept.shape.numel(), sharers = count_sharers(plan, kernels[0].lanes());
  const int threads = threads_for(plan);
  const int64_t blocks = ceil_div(rows, threads / sharers);
  // A few long rows would leave most of the GPU idle, whereas a reduction by itself splits them.
  // It also reads many columns at once, which is better when they would not stay in the cache.
  constexpr int64_t kLongShare = 64, kLongestColumn = 1024;
  const int64_t length = plan.reduced.shape.numel();
  if ((blocks < gpu.multiprocessors() && length > sharers * kLongShare) ||
      (plan.kept_is_inner && length > kLongestColumn))
    return one_by_one();

  KernelKey key(passes.kName, plan.kept.rank(), kernels.size(), threads);
  Arguments arguments;
  arguments.add(rows, sharers, plan.kept_is_inner ? threads / sharers : 1);
  for (size_t i = 0; i < kernels.size(); ++i) {
    if (i < passes.reductions.size()) {
      key.add(passes.reductions[i].reduction);
      arguments.add(passes.reductions[i].scale);
    }
    arguments.add(count_chunks(plan.reduced.shape, kernels[i].lanes()));
    key.add(kernels[i].is_whole(), chunks_at_once(kernels[i], plan, sharers),
            kernels[i].fixed_along(plan.kept.rank(), kernels[i].loop().rank()));
    kernels[i].add_to(key);
    kernels[i].add_to(arguments);
  }
  gpu.launch(
      key, [&] { return source_of(passes, kernels, plan, sharers); }, {blocks, threads}, arguments);
}

}  // namespace mezzo::cuda
