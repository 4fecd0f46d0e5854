#include "mezzo/cuda/reduce/resident_rows.h"

#include <map>

#include "mezzo/cuda/jit/formula_kernel.h"
#include "mezzo/cuda/jit/sizes.h"
#include "mezzo/cuda/reduce/column_sums.h"
#include "mezzo/lowering/relocation.h"
#include "mezzo/lowering/substitution.h"

namespace mezzo::cuda {
namespace {

constexpr int64_t kMostOperands = 60;
/// Two blocks of this size leave a thread the 80 registers that its sums over the rows need.
constexpr int64_t kSummingThreads = 384, kSummingBlocksPerMultiprocessor = 2;
constexpr int64_t kPlainThreads = 128, kMostThreads = 1024;

/// All the passes as one formula, in which each distinct operand stands once.
struct Joined {
  Formula formula;
  /// The map's, then the totals of each reduction, then the column sums.
  Tensors outputs;
  size_t first_sum = 0;
  /// The outputs that are operands too, and where.
  std::map<size_t, size_t> operand_of_total;
};

/// Two views of a total may differ in the strides of their dimensions of size 1.
bool reads_the_same(const Operand& a, const Operand& b) {
  return a.is_tensor() && b.is_tensor() ? same_places(a.tensor, b.tensor) : same_operand(a, b);
}

std::optional<Joined> join(const prim::RowPasses& passes) {
  Joined joined{{.compute = passes.map.formula.compute}};
  Operands& operands = joined.formula.operands;
  std::vector<const Formula*> formulas;
  std::vector<int> places;
  KernelKey key("");
  const auto add = [&](const auto& pass) {
    formulas.push_back(&pass.formula);
    key.add(pass.formula.program);
    for (const Operand& operand : pass.formula.operands) {
      const auto found = std::ranges::find_if(
          operands, [&](const Operand& known) { return reads_the_same(known, operand); });
      key.add(places.emplace_back(found - operands.begin()));
      if (found == operands.end()) operands.push_back(operand);
    }
    joined.outputs.insert(joined.outputs.end(), pass.outputs.begin(), pass.outputs.end());
  };
  add(passes.map);
  for (const prim::Reduce& reduce : passes.reductions) add(reduce);
  joined.first_sum = joined.outputs.size();
  for (const prim::Reduce& reduce : passes.column_sums) add(reduce);
  if (std::ssize(operands) > kMostOperands) return std::nullopt;

  const auto totals = joined.outputs.begin() + std::ssize(passes.map.outputs),
             sums = joined.outputs.begin() + static_cast<ptrdiff_t>(joined.first_sum);
  for (size_t i = 0; i < operands.size(); ++i) {
    const Tensor& x = operands[i].tensor;
    if (!operands[i].is_tensor() ||
        std::ranges::count(totals, sums, x.storage(), &Tensor::storage) == 0)
      continue;
    const auto total =
        std::find_if(totals, sums, [&](const Tensor& other) { return same_places(x, other); });
    // All operands are loaded before any total is stored, so no other view of one can be read.
    if (total == sums) return std::nullopt;
    joined.operand_of_total[total - joined.outputs.begin()] = i;
  }
  thread_local std::map<std::string, const Program*> programs;
  const Program*& program = programs[key.bytes()];
  if (program == nullptr) {
    std::vector<Expr> results;
    auto place = places.begin();
    for (const Formula* part : formulas) {
      for (const Expr& result :
           substitute(*part->program, [&](int i) { return Expr::input(place[i]); }))
        results.push_back(result);
      place += std::ssize(part->operands);
    }
    program = &Program::compile(results);
  }
  joined.formula.program = program;
  return joined;
}

/// How threads share the rows.
struct RowDivision {
  /// A team holds one row, and each of its members some chunks.
  int64_t members, chunks, teams;
};

std::optional<RowDivision> divide(int64_t chunks_in_row, const FormulaKernel& kernel, DType compute,
                                  uint64_t totals, bool sums) {
  constexpr int64_t kBytesInRegisters = 128;
  // Rows that are not aligned come an element or two at a time, and need more chunks in flight.
  const int narrow = kernel.lanes() <= 2 && size_of(compute) <= 4 ? 8 / kernel.lanes() : 1;
  // Four of those are no more than one aligned chunk, so they fit beside any formula.
  const int64_t most_chunks =
      std::min(std::max(sums ? 2 : 4, narrow),
               std::max(narrow > 1 ? 4 : 1, kernel.chunks_together(totals, kBytesInRegisters)));
  const int64_t threads = sums ? kSummingThreads : kPlainThreads;
  int64_t chunks = ceil_div(chunks_in_row, sums ? kSummingThreads : kMostThreads / 2);
  // A team that fits in a warp needs no barrier.
  if (!sums && chunks_in_row <= kWarp * most_chunks) chunks = ceil_div(chunks_in_row, kWarp);

  if (narrow > 1) chunks = std::max<int64_t>(chunks, chunks_in_row > kWarp ? narrow : 4);
  chunks = std::min(chunks, most_chunks);
  const int64_t wanted = ceil_div(chunks_in_row, chunks);
  const int64_t members = wanted <= kWarp ? power_of_two_from(wanted) : round_up(wanted, kWarp);
  chunks = ceil_div(chunks_in_row, members);
  if (members > (sums ? kSummingThreads : kMostThreads)) return std::nullopt;
  return RowDivision{members, chunks, std::max<int64_t>(threads / members, 1)};
}

/// The `Rows` of cuda/reduce/resident_rows.cuh.
std::string rows_source(const Joined& joined, const RowDivision& division, int kept_rank,
                        uint64_t totals, const FormulaKernel& kernel) {
  const size_t sums = joined.outputs.size() - joined.first_sum;
  std::ostringstream out;
  out << "struct Rows {\n  static constexpr int kRank = " << kept_rank
      << ", kMembers = " << division.members << ", kChunks = " << division.chunks
      << ", kTeams = " << division.teams << ", kFirstSum = " << joined.first_sum
      << ", kSums = " << sums
      << ", kLeastBlocks = " << (sums > 0 ? kSummingBlocksPerMultiprocessor : 1) << ";\n"
      << "  static constexpr bool kWhole = " << kernel.is_whole() << ";\n"
      << "  static constexpr uint64 kTotals = " << totals << "ULL;\n"
      << "  static void set_total(int output, Formula::T total, Formula::Inputs& inputs) {\n";
  for (const auto& [output, operand] : joined.operand_of_total) {
    if (joined.formula.program->reads(operand))
      out << "    if (output == " << output << ") for (auto& lane : inputs.in" << operand
          << ".values) lane = total;\n";
  }
  out << "  }\n  static void prefetch(const Formula::Slots& slots, const Formula::Place& at) {\n";
  for (size_t slot = 0; slot < kernel.operands(); ++slot) {
    if (!kernel.tensor(slot).defined() || (kernel.fixed_along(0, kept_rank) >> slot & 1U) != 0 ||
        (totals >> slot & 1U) != 0)
      continue;
    out << "    prefetch_line(reinterpret_cast<const " << source_type(kernel.tensor(slot).dtype())
        << "*>(slots[" << slot << "].word) + at.offset(slots[" << slot << "]));\n";
  }
  out << "  }\n};\n";
  return out.str();
}

}  // namespace

bool run_on_resident_rows(Launcher& gpu, const prim::RowPasses& passes) {
  const std::optional<Joined> joined = join(passes);
  if (!joined) return false;
  prim::Reduce all{.formula = joined->formula,
                   .shape = passes.reductions[0].shape,
                   .outputs = {passes.reductions[0].outputs[0]}};
  all.formula.operands.insert(all.formula.operands.end(), joined->outputs.begin(),
                              joined->outputs.end());
  const ReduceLoop plan = plan_loop(all);
  if (plan.kept_is_inner || plan.reduced.rank() > 1) return false;
  Loop loop = plan.joined();
  loop.strides.pop_back();
  const std::span<const Tensor> sums = std::span(joined->outputs).subspan(joined->first_sum);
  for (size_t i = 0; i < sums.size(); ++i) {
    if (!sums[i].is_contiguous() || loop.strides[loop.strides.size() - 1 - i].back() != 1)
      return false;
  }

  const FormulaKernel kernel(passes.map.outputs.size(), joined->formula, joined->outputs,
                             std::move(loop));
  uint64_t totals = 0;
  for (const auto& [output, operand] : joined->operand_of_total) totals |= uint64_t{1} << operand;
  const int64_t rows = plan.kept.shape.numel(), columns = plan.reduced.shape[0];
  const std::optional<RowDivision> division =
      divide(ceil_div(columns, kernel.lanes()), kernel, joined->formula.compute,
             totals | kernel.fixed_along(plan.kept.rank(), plan.kept.rank() + 1), !sums.empty());
  if (!division) return false;
  int64_t blocks = ceil_div(rows, division->teams);
  Tensor partials;
  if (!sums.empty()) {
    blocks =
        ceil_div(blocks, ceil_div(blocks, gpu.multiprocessors() * kSummingBlocksPerMultiprocessor));
    partials =
        empty({std::ssize(sums), blocks, columns}, joined->formula.compute, sums[0].device());
  }

  KernelKey key("resident_rows", plan.kept.rank(), division->members, division->chunks, totals,
                kernel.is_whole(), passes.map.outputs.size(), joined->first_sum,
                kernel.fixed_along(0, plan.kept.rank()));
  Arguments arguments;
  arguments.add(rows, partials);
  for (const prim::Reduce& reduce : passes.reductions) {
    key.add(reduce.reduction, reduce.outputs.size());
    arguments.add(reduce.scale);
  }
  for (const auto& [output, operand] : joined->operand_of_total) key.add(output, operand);
  kernel.add_to(key);
  kernel.add_to(arguments);
  const auto source = [&] {
    std::string name = "resident_rows<Formula, Rows";
    size_t first = passes.map.outputs.size();
    for (const prim::Reduce& reduce : passes.reductions) {
      name +=
          concat(", Stage<", &reduce - passes.reductions.data(), ", ",
                 static_cast<int>(reduce.reduction), ", ", first, ", ", reduce.outputs.size(), '>');
      first += reduce.outputs.size();
    }
    return KernelSource{include("resident_rows.cuh") + kernel.source() +
                            rows_source(*joined, *division, plan.kept.rank(), totals, kernel),
                        name + '>'};
  };
  gpu.launch(key, source, {blocks, static_cast<int>(division->members * division->teams)},
             arguments);
  if (!sums.empty()) finish_column_sums(gpu, partials, sums);
  return true;
}

}  // namespace mezzo::cuda
