#include "mezzo/capture/graph/joining.h"

namespace mezzo::capturing {
namespace {

constexpr size_t kMostOperands = 20, kMostInstructions = 160, kMostOutputs = 6;

std::vector<Expr> results_in(FormulaJoiner& joiner, const Formula& formula) {
  return results_of(formula, [&](const Operand& operand) { return joiner.input(operand); });
}

/// The results of `later`, where `values` stand for what it reads of `outputs`.
std::optional<std::vector<Expr>> results_after(FormulaJoiner& joiner, const Formula& later,
                                               const Tensors& outputs,
                                               const std::vector<Expr>& values) {
  bool possible = true;
  std::vector<Expr> results = results_of(later, [&](const Operand& read) {
    for (size_t i = 0; read.tensor.defined() && i < outputs.size(); ++i) {
      if (read.tensor.storage() != outputs[i].storage()) continue;
      const std::optional<Expr> stored = as_stored(values[i], outputs[i].dtype(), later.compute);
      if (stored && read.is_tensor() && same_elements(read.tensor, outputs[i])) return *stored;
      possible = false;
    }
    return joiner.input(read);
  });
  return possible ? std::optional(std::move(results)) : std::nullopt;
}

}  // namespace

const Tensor* copied_by(const prim::Map& map) {
  if (map.formula.program != &Program::identity()) return nullptr;
  const Operand& source = map.formula.operands[0];
  const bool is_copy = source.is_tensor() && source.tensor.dtype() == map.outputs[0].dtype() &&
                       source.tensor.shape() == map.outputs[0].shape();
  return is_copy ? &source.tensor : nullptr;
}

bool writes_zeros(const prim::Map& map) {
  return map.formula.program == &Program::identity() &&
         map.formula.operands[0].kind == Operand::Kind::kScalar &&
         map.formula.operands[0].scalar.to<double>() == 0;
}

const Tensor* rows_summed_by(const prim::Reduce& reduce) {
  if (reduce.reduction != prim::Reduction::kSum || reduce.scale != 1 ||
      reduce.formula.program != &Program::identity() || reduce.shape.size() < 2)
    return nullptr;
  const Operand& rows = reduce.formula.operands[0];
  const bool is_plain = rows.is_tensor() && rows.tensor.shape() == reduce.shape &&
                        reduce.outputs[0].shape() == reduce.shape.with(reduce.shape.size() - 2, 1);
  return is_plain ? &rows.tensor : nullptr;
}

std::optional<size_t> sole_map_after(const StepGraph& graph, size_t position,
                                     const Tensor& result) {
  const size_t buffer = graph.buffer_of(result);
  if (!graph.is_whole_temporary(result) || graph.writers(buffer).size() != 1 ||
      graph.readers(buffer).size() != 1)
    return std::nullopt;
  const size_t reader = graph.readers(buffer)[0];
  const bool can_wait = is_one_of<prim::Map>(graph.primitives[reader]) &&
                        reader - position <= kFarthest && graph.inputs_last_until(position, reader);
  return can_wait ? std::optional(reader) : std::nullopt;
}

const Formula* formula_of(const Primitive& primitive) {
  if (const auto* map = std::get_if<prim::Map>(&primitive)) return &map->formula;
  const auto* reduce = std::get_if<prim::Reduce>(&primitive);
  return reduce != nullptr ? &reduce->formula : nullptr;
}

Expr FormulaJoiner::input(const Operand& operand) {
  // Numbers are never shared, or the kernel would depend on which of them happen to be equal.
  const auto found = std::find_if(operands_.begin(), operands_.end(), [&](const Operand& known) {
    return operand.kind != Operand::Kind::kScalar && same_operand(known, operand);
  });
  const auto position = static_cast<int>(found - operands_.begin());
  if (found == operands_.end()) operands_.push_back(operand);
  return Expr::input(position);
}

std::vector<Expr> results_of(const Formula& formula,
                             const std::function<Expr(const Operand&)>& value_of) {
  return substitute(*formula.program,
                    [&](int operand) { return value_of(formula.operands[operand]); });
}

std::optional<Formula> FormulaJoiner::finish(std::span<const Expr> results) const {
  if (operands_.size() > kMostOperands) return std::nullopt;
  const Program& program = Program::compile(results);
  if (program.code().size() > kMostInstructions) return std::nullopt;
  return Formula{&program, compute_, operands_};
}

std::optional<Expr> as_stored(const Expr& value, DType dtype, DType compute) {
  if (dtype == compute) return value;
  if (dtype == kBool) return value != 0;
  if (compute != kFloat32 || !is_half(dtype)) return std::nullopt;
  return Expr(dtype == kFloat16 ? Opcode::kAsFloat16 : Opcode::kAsBFloat16, {value});
}

std::optional<prim::Map> joined(const prim::Map& first, const prim::Map& second) {
  Tensors outputs = first.outputs;
  outputs.insert(outputs.end(), second.outputs.begin(), second.outputs.end());
  if (second.formula.compute != first.formula.compute ||
      second.outputs[0].shape() != outputs[0].shape() || outputs.size() > kMostOutputs)
    return std::nullopt;
  for (const Tensor& own : first.outputs) {
    for (const Tensor& other : second.outputs) {
      if (own.storage() == other.storage()) return std::nullopt;
    }
  }

  FormulaJoiner joiner(first.formula.compute);
  std::vector<Expr> results = results_in(joiner, first.formula);
  const auto later = results_after(joiner, second.formula, first.outputs, results);
  if (!later) return std::nullopt;
  results.insert(results.end(), later->begin(), later->end());
  std::optional<Formula> formula = joiner.finish(results);
  if (!formula) return std::nullopt;
  return prim::Map{std::move(*formula), std::move(outputs)};
}

std::optional<Formula> reading_through(const prim::Map& map, const Formula& later) {
  if (later.compute != map.formula.compute) return std::nullopt;
  FormulaJoiner joiner(later.compute);
  const auto results = results_after(joiner, later, map.outputs, results_in(joiner, map.formula));
  return results ? joiner.finish(*results) : std::nullopt;
}

prim::Map without_unread_outputs(const StepGraph& graph, const prim::Map& map) {
  FormulaJoiner joiner(map.formula.compute);
  const std::vector<Expr> all = results_in(joiner, map.formula);
  std::vector<Expr> results;
  Tensors outputs;
  for (size_t i = 0; i < all.size(); ++i) {
    const size_t buffer = graph.buffer_of(map.outputs[i]);
    if (!graph.buffers[buffer].kept && graph.readers(buffer).empty()) continue;
    results.push_back(all[i]);
    outputs.push_back(map.outputs[i]);
  }
  std::optional<Formula> formula = outputs.empty() ? std::nullopt : joiner.finish(results);
  return formula ? prim::Map{std::move(*formula), std::move(outputs)} : map;
}

}  // namespace mezzo::capturing
