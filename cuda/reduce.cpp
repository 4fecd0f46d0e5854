#include "mezzo/core/views.h"
#include "mezzo/cuda/formula_kernel.h"
#include "mezzo/cuda/own_kernels.h"

namespace mezzo::cuda {
namespace {

constexpr int kThreads = 256;

/// How a reduction is spread over the GPU. See ReduceArguments in kernels/reduce.cuh.
struct Division {
  int64_t kept_chunks, reduced_chunks;
  int64_t sharers, blocks, parts;
};

int64_t power_of_two_for(int64_t count, int64_t most) {
  return static_cast<int64_t>(std::bit_ceil<uint64_t>(std::clamp<int64_t>(count, 1, most)));
}

Division divide(const ReduceLoop& plan, int lanes, int multiprocessors) {
  Division division{};
  division.kept_chunks = count_chunks(plan.kept.shape, plan.kept_is_inner ? lanes : 1);
  division.reduced_chunks = count_chunks(plan.reduced.shape, plan.kept_is_inner ? 1 : lanes);
  // A thread should have several chunks of its own before it pays for sharing an output.
  constexpr int64_t kChunksPerThread = 4, kCoalescedThreads = 16;
  const int64_t most_sharers =
      plan.kept_is_inner ? kThreads / power_of_two_for(division.kept_chunks, kCoalescedThreads)
                         : kThreads;
  division.sharers =
      power_of_two_for(ceil_div(division.reduced_chunks, kChunksPerThread), most_sharers);
  division.blocks = ceil_div(division.kept_chunks, kThreads / division.sharers);
  // With too few outputs to fill the GPU, parts of the reduced range go to blocks of their own.
  constexpr int64_t kBlocksPerMultiprocessor = 4, kChunksWorthAPart = 8, kFewestParts = 3;
  division.parts =
      std::min(kBlocksPerMultiprocessor * multiprocessors / std::max<int64_t>(division.blocks, 1),
               division.reduced_chunks / (division.sharers * kChunksWorthAPart));
  if (division.parts < kFewestParts) division.parts = 1;
  return division;
}

void launch(Launcher& gpu, const prim::Reduce& reduce, const ReduceLoop& plan,
            const FormulaKernel& kernel, const Division& division, int64_t part_stride) {
  const int outer_rank = (plan.kept_is_inner ? plan.reduced : plan.kept).rank();
  KernelKey key("reduce", reduce.reduction, outer_rank, plan.kept_is_inner);
  kernel.add_to(key);
  const auto source = [&] {
    return KernelSource{
        include("reduce.cuh") + kernel.source(),
        concat("reduce<Formula, ", static_cast<int>(reduce.reduction), ", ", outer_rank, ", ",
               std::boolalpha, plan.kept_is_inner, ", ", kThreads, '>')};
  };
  Arguments arguments;
  arguments.add(division.kept_chunks, division.reduced_chunks, division.sharers,
                ceil_div(division.reduced_chunks, division.parts), part_stride,
                division.parts > 1 ? 1.0 : reduce.scale);
  kernel.add_to(arguments);
  gpu.launch(key, source, {division.blocks, kThreads, division.parts}, arguments);
}

/// The loop's kept dimensions as a view of `output`, after a leading dimension of size 1.
Tensor as_planned(const Tensor& output, const ReduceLoop& plan, size_t slot) {
  return views::unsqueeze(
      output.alias({plan.kept.shape, plan.kept.strides[slot], output.layout().offset}), 0);
}

/// Reduces the results of all parts, [parts, kept...], into the outputs.
void join_parts(Launcher& gpu, const prim::Reduce& reduce, const Tensors& partials,
                const Tensors& outputs) {
  const Shape& shape = partials[0].shape();
  if (reduce.finds_position()) {
    const Tensor best_part = empty(outputs[1].shape(), kInt64, outputs[1].device());
    run(gpu, prim::Reduce{reduce.reduction, value_of(partials[0]), shape, {outputs[0], best_part}});
    run(gpu, prim::Gather{partials[1], {reduce.kName, 0, best_part}, outputs[1]});
    return;
  }
  std::vector<Expr> inputs;
  inputs.reserve(partials.size());
  for (int i = 0; i < std::ssize(partials); ++i) inputs.push_back(Expr::input(i));
  const Formula formula{inputs.size() == 1 ? &Program::identity() : &Program::compile(inputs),
                        reduce.formula.compute, Operands(partials.begin(), partials.end())};
  run(gpu, prim::Reduce{reduce.reduction, formula, shape, outputs, reduce.scale});
}

}  // namespace

void run(Launcher& gpu, const prim::Reduce& reduce) {
  ReduceLoop plan = plan_loop(reduce);
  const FormulaKernel kernel(reduce.formula, reduce.outputs, plan.joined(), false);
  const Division division = divide(plan, kernel.lanes(), gpu.multiprocessors());
  if (division.parts == 1) {
    launch(gpu, reduce, plan, kernel, division, 0);
    return;
  }

  Shape shape = plan.kept.shape;
  shape.insert(0, division.parts);
  Tensors partials, outputs;
  for (size_t i = 0; i < reduce.outputs.size(); ++i) {
    const size_t slot = reduce.formula.operands.size() + i;
    const DType dtype = reduce.finds_position() && i == 1 ? kInt64 : reduce.formula.compute;
    partials.push_back(empty(shape, dtype, reduce.outputs[i].device()));
    outputs.push_back(as_planned(reduce.outputs[i], plan, slot));
    plan.kept.strides[slot] = contiguous_strides(plan.kept.shape);
  }
  launch(gpu, reduce, plan, FormulaKernel(reduce.formula, partials, plan.joined(), false), division,
         plan.kept.shape.numel());
  join_parts(gpu, reduce, partials, outputs);
}

}  // namespace mezzo::cuda
