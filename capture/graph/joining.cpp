#include "mezzo/capture/graph/joining.h"

#include "mezzo/core/views.h"

namespace mezzo::capturing {
namespace {

constexpr size_t kMostOperands = 20, kMostInstructions = 160, kMostOutputs = 6;

std::vector<Expr> results_in(FormulaJoiner& joiner, const Formula& formula) {
  return results_of(formula, [&](const Operand& operand) { return joiner.input(operand); });
}

}  // namespace

bool reads_in_step(const Formula& formula, const Tensors& outputs) {
  return std::ranges::all_of(formula.operands, [&](const Operand& read) {
    return std::ranges::all_of(outputs, [&](const Tensor& x) {
      return !read.tensor.defined() || read.tensor.storage() != x.storage() ||
             same_places(read.tensor, x);
    });
  });
}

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

const Formula* formula_of(const Primitive& primitive) {
  if (const auto* map = std::get_if<prim::Map>(&primitive)) return &map->formula;
  const auto* reduce = std::get_if<prim::Reduce>(&primitive);
  return reduce != nullptr ? &reduce->formula : nullptr;
}

Expr FormulaJoiner::input(const Operand& operand) {
  const auto found = std::ranges::find_if(
      operands_, [&](const Operand& known) { return same_operand(known, operand); });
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

std::optional<prim::Map> side_by_side(const prim::Map& first, const prim::Map& second) {
  Tensors outputs = first.outputs;
  outputs.insert(outputs.end(), second.outputs.begin(), second.outputs.end());
  if (second.formula.compute != first.formula.compute ||
      second.outputs[0].shape() != outputs[0].shape() || outputs.size() > kMostOutputs)
    return std::nullopt;
  FormulaJoiner joiner(first.formula.compute);
  std::vector<Expr> results = results_in(joiner, first.formula);
  std::ranges::move(results_in(joiner, second.formula), std::back_inserter(results));
  std::optional<Formula> formula = joiner.finish(results);
  if (!formula) return std::nullopt;
  return prim::Map{std::move(*formula), std::move(outputs)};
}

std::optional<prim::Map> joined(const prim::Map& first, const prim::Map& second) {
  const Shape& shape = first.outputs[0].shape();
  if (second.outputs[0].shape() != shape || !reads_in_step(second.formula, first.outputs))
    return std::nullopt;
  for (const Tensor& own : first.outputs) {
    for (const Tensor& other : second.outputs) {
      if (own.storage() == other.storage()) return std::nullopt;
    }
  }
  const std::optional<Formula> later = reading_through(first, second.formula, shape);
  return later ? side_by_side(first, {*later, second.outputs}) : std::nullopt;
}

std::optional<Formula> reading_through(const prim::Map& map, const Formula& later,
                                       const Shape& shape) {
  FormulaJoiner joiner(later.compute);
  bool possible = later.compute == map.formula.compute;
  const std::vector<Expr> results = results_of(later, [&](const Operand& read) {
    const auto output = std::ranges::find_if(map.outputs, [&](const Tensor& x) {
      return read.tensor.defined() && read.tensor.storage() == x.storage();
    });
    if (output == map.outputs.end()) return joiner.input(read);
    possible &= read.is_tensor() && read.tensor.dtype() == output->dtype();
    if (!possible) return Expr(0);
    const Layout view = views::expand(read.tensor, shape).layout();
    possible &= view == output->layout() || relocated(view, output->layout(), {});
    const Expr value = results_of(map.formula, [&](const Operand& operand) {
      const std::optional<Operand> moved = seen_through(operand, output->layout(), view);
      possible &= moved.has_value();
      return joiner.input(moved.value_or(Operand()));
    })[output - map.outputs.begin()];
    const std::optional<Expr> stored = as_stored(value, output->dtype(), later.compute);
    possible &= stored.has_value();
    return stored.value_or(value);
  });
  return possible ? joiner.finish(results) : std::nullopt;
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
