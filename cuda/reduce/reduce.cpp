#include "mezzo/cuda/elementwise/tiles.h"
#include "mezzo/cuda/jit/formula_kernel.h"
#include "mezzo/cuda/jit/sizes.h"
#include "mezzo/cuda/primitives.h"

namespace mezzo::cuda {
namespace {

constexpr int64_t kReducersPerMultiprocessor = 512;

/// How a reduction is spread over the GPU. See ReducePlan in cuda/reduce/reduce.cuh.
struct ReduceDivision {
  int64_t kept_chunks, reduced_chunks;
  int64_t threads, sharers, blocks, parts, together;
};

int64_t power_of_two_for(int64_t count, int64_t most) {
  return power_of_two_from(std::clamp<int64_t>(count, 1, most));
}

ReduceDivision divide(const ReduceLoop& plan, const FormulaKernel& kernel, uint64_t fixed,
                      int multiprocessors) {
  // A thread should have several chunks of its own before it pays for sharing an output.
  constexpr int64_t kChunksPerThread = 4, kThreads = 256, kBytesTogether = 128;
  const int lanes = kernel.lanes();
  ReduceDivision division{count_chunks(plan.kept.shape, plan.kept_is_inner ? lanes : 1),
                          count_chunks(plan.reduced.shape, plan.kept_is_inner ? 1 : lanes),
                          kThreads};
  // A block's columns span one cache line: with more, its last part would have more to add up.
  int64_t columns =
      plan.kept_is_inner ? power_of_two_for(division.kept_chunks, std::max(8, 32 / lanes)) : 1;
  const int64_t wanted = ceil_div(division.reduced_chunks, kChunksPerThread);
  // A small sum is all latency, so it gets narrower blocks in place of several that must meet.
  constexpr int64_t kLeastColumns = 2, kSmall = 1 << 16;
  if (wanted * kLeastColumns <= kThreads &&
      division.kept_chunks * division.reduced_chunks <= kSmall)
    columns = std::min(columns, kThreads / power_of_two_for(wanted, kThreads));
  // Where each of few outputs has work for many blocks, larger ones leave fewer parts to add up.
  if (wanted * columns >= kReducersPerMultiprocessor * multiprocessors / 4)
    division.threads = kReducersPerMultiprocessor;
  division.sharers = power_of_two_for(wanted, division.threads / columns);
  division.blocks = ceil_div(division.kept_chunks, division.threads / division.sharers);
  // With too few outputs to fill the GPU, several blocks take turns along the reduced range.
  const int64_t room = kReducersPerMultiprocessor / division.threads * multiprocessors;
  division.parts = std::max<int64_t>(
      1, std::min(room / std::max<int64_t>(division.blocks, 1), wanted / division.sharers));
  division.together =
      power_of_two_for(ceil_div(division.reduced_chunks, division.sharers * division.parts),
                       kernel.chunks_together(fixed, kBytesTogether));
  return division;
}

/// `stored` results come before the totals. `finish` is optional, and `known` has a bit for each of
/// its operands that is not a total.
void launch(Launcher& gpu, const prim::Reduce& reduce, const ReduceLoop& plan,
            const FormulaKernel& kernel, size_t stored, const FormulaKernel* finish = nullptr,
            uint64_t known = 0) {
  const int kept_rank = plan.kept.rank(), first_reduced = plan.kept_is_inner ? 0 : kept_rank;
  const uint64_t fixed = kernel.fixed_along(first_reduced, first_reduced + plan.reduced.rank());
  const ReduceDivision division = divide(plan, kernel, fixed, gpu.multiprocessors());
  const bool is_split = division.parts > 1;
  const int64_t block_totals =
      division.threads / division.sharers * (plan.kept_is_inner ? kernel.lanes() : 1);
  const int64_t parts_each = ceil_div(division.parts * block_totals, division.threads);
  constexpr int64_t kFewParts = 6, kManyParts = 17;
  const int64_t parts_together = !is_split                                              ? 0
                                 : parts_each > kFewParts && reduce.outputs.size() <= 2 ? kManyParts
                                                                                        : kFewParts;

  KernelKey key("reduce", reduce.reduction, stored, kept_rank, plan.kept_is_inner,
                kernel.is_whole(), fixed, division.threads, division.sharers, division.together,
                parts_together, known);
  kernel.add_to(key);
  if (finish != nullptr) finish->add_to(key);
  const auto source = [&] {
    return KernelSource{
        concat(include("reduce.cuh"), kernel.source(), "namespace finish {\n",
               finish != nullptr ? finish->source() : "using Formula = NoFinish;\n", "}\n",
               "struct Plan { static constexpr ReducePlan kValue{",
               static_cast<int>(reduce.reduction), ", ", stored, ", ", kept_rank, ", ",
               plan.kept_is_inner, ", ", kernel.is_whole(), ", ", fixed, "ULL, ", division.threads,
               ", ", division.sharers, ", ", division.together, ", ", parts_together, ", ", known,
               "ULL, ", kReducersPerMultiprocessor / division.threads, "}; };\n"),
        "reduce<Formula, finish::Formula, Plan>"};
  };

  Tensor partials;
  if (is_split) {
    // Two words hold any running total, a value with its position included.
    partials = empty({division.blocks, division.parts, block_totals, std::ssize(reduce.outputs), 2},
                     kInt64, reduce.outputs[0].device());
  }
  Arguments arguments;
  arguments.add(division.kept_chunks, division.reduced_chunks, reduce.scale, partials,
                is_split ? gpu.counters() : nullptr);
  kernel.add_to(arguments);
  if (finish != nullptr) finish->add_to(arguments);
  gpu.launch(key, source, {division.blocks, static_cast<int>(division.threads), division.parts},
             arguments);
}

Loop with_slots(const Loop& loop, size_t first, size_t count) {
  const auto begin = loop.strides.begin() + static_cast<ptrdiff_t>(first);
  return {loop.shape, {begin, begin + static_cast<ptrdiff_t>(count)}};
}

}  // namespace

void run(Launcher& gpu, const prim::Reduce& reduce) {
  const Operands& operands = reduce.formula.operands;
  const auto model = std::ranges::find_if(operands, [&](const Operand& x) {
    return x.is_tensor() && x.tensor.shape() == reduce.shape &&
           !x.tensor.layout().repeats_elements();
  });
  if (std::any_of(model, operands.end(), [&](auto& x) { return runs_across(x, model->tensor); })) {
    prim::Reduce alike = reduce;
    lay_out_like(gpu, model->tensor, std::array{&alike.formula});
    return run(gpu, alike);
  }
  const ReduceLoop plan = plan_loop(reduce);
  launch(gpu, reduce, plan, FormulaKernel(reduce.formula, reduce.outputs, plan.joined(), false), 0);
}

void run(Launcher& gpu, const prim::MapReduce& fused) {
  const auto& [reduce, stored, finish] = fused;
  Tensors outputs = stored;
  outputs.insert(outputs.end(), reduce.outputs.begin(), reduce.outputs.end());
  // One plan for all slots, so that the finish numbers the totals as the reduction does.
  prim::Reduce all{.formula = reduce.formula, .shape = reduce.shape, .outputs = {outputs.back()}};
  Operands& slots = all.formula.operands;
  slots.insert(slots.end(), outputs.begin(), outputs.end());
  const size_t own_slots = slots.size();
  slots.insert(slots.end(), finish.formula.operands.begin(), finish.formula.operands.end());
  slots.insert(slots.end(), finish.outputs.begin(), finish.outputs.end());
  const ReduceLoop plan = plan_loop(all);
  const FormulaKernel kernel(stored.size(), reduce.formula, outputs,
                             with_slots(plan.joined(), 0, own_slots));
  if (finish.outputs.empty()) return launch(gpu, reduce, plan, kernel, stored.size());

  // An innermost dimension of size 1 gives each thread one element.
  Loop each_total = with_slots(plan.kept, own_slots, slots.size() - own_slots);
  each_total.shape.push_back(1);
  for (Shape& strides : each_total.strides) strides.push_back(0);
  const FormulaKernel last(finish.formula, finish.outputs, std::move(each_total), true);
  uint64_t known = 0;
  for (size_t slot = 0; slot < finish.formula.operands.size(); ++slot) {
    const Tensor& x = finish.formula.operands[slot].tensor;
    if (!x.defined() || std::ranges::count(outputs, x.storage(), &Tensor::storage) == 0)
      known |= uint64_t{1} << slot;
  }
  launch(gpu, reduce, plan, kernel, stored.size(), &last, known);
}

}  // namespace mezzo::cuda
