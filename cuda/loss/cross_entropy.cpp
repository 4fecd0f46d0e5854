#include "mezzo/core/views.h"
#include "mezzo/cuda/jit/formula_kernel.h"
#include "mezzo/cuda/jit/sizes.h"
#include "mezzo/cuda/primitives.h"
#include "mezzo/lowering/relocation.h"
#include "mezzo/lowering/substitution.h"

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
                loss.losses, loss.peaks, loss.log_sums, loss.spreads, loss.weights, loss.op,
                gpu.fault_log());
  return arguments;
}

std::string types_of(const prim::CrossEntropy& loss) {
  return concat(source_type(loss.logits.dtype()), ", ", source_type(loss.losses.dtype()));
}

/// Whether the epilogue plainly gives zeros in ignored rows, whose logits then need not be read.
bool is_zero_if_ignored(const prim::CrossEntropy& loss, const Formula& epilogue) {
  const std::vector<Program::Instruction>& code = epilogue.program->code();
  const auto operand_at = [&](int at) {
    return code[at].opcode == Opcode::kInput ? &epilogue.operands[code[at].arguments[0]] : nullptr;
  };
  return std::ranges::all_of(epilogue.program->results(), [&](int at) {
    while (code[at].opcode == Opcode::kAsFloat16 || code[at].opcode == Opcode::kAsBFloat16)
      at = code[at].arguments[0];
    if (code[at].opcode != Opcode::kWhere) return false;
    const Program::Instruction &test = code[code[at].arguments[0]],
                               &chosen = code[code[at].arguments[1]];
    if (test.opcode != Opcode::kEqual || chosen.opcode != Opcode::kConstant || chosen.constant != 0)
      return false;
    const Operand *target = operand_at(test.arguments[0]), *ignored = operand_at(test.arguments[1]);
    return target != nullptr && ignored != nullptr && target->is_tensor() &&
           same_places(target->tensor, views::unsqueeze(loss.targets, 1)) &&
           same_operand(*ignored, loss.ignore_index);
  });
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

void run(Launcher& gpu, const prim::CrossEntropy& loss, const prim::Region& region) {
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
  KernelKey key(region.name(), loss.logits.dtype(), of_row, skips_ignored);
  kernel.add_to(key);
  Arguments arguments = arguments_of(gpu, loss);
  kernel.add_to(arguments);
  const auto source = [&] {
    return KernelSource{include("cross_entropy.cuh") + kernel.source(),
                        concat("cross_entropy_and_map<", types_of(loss), ", Formula, ", of_row,
                               "ULL, ", skips_ignored, '>')};
  };
  gpu.launch(key, source, grid_of(loss), arguments);
}

}  // namespace mezzo::cuda
