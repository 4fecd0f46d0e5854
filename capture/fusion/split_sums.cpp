#include "mezzo/capture/fusion/split_sums.h"

#include "mezzo/capture/graph/joining.h"

namespace mezzo::capturing {
namespace {

/// Some values of a formula, with only the operands that they read.
std::optional<Formula> formula_for(const Formula& whole, std::span<const Expr> values) {
  FormulaJoiner joiner(whole.compute);
  const Formula part{&Program::compile(values), whole.compute, whole.operands};
  return joiner.finish(results_of(part, [&](const Operand& x) { return joiner.input(x); }));
}

/// Whether an instruction gives a 16-bit value, and the same one in float32 as in float64: any
/// arithmetic on the way is a single operation, whose result is rounded at once.
bool is_16_bit(const Formula& formula, int at) {
  const auto& code = formula.program->code();
  const auto tensor_at = [&](int i) {
    return code[i].opcode == Opcode::kInput ? formula.operands[code[i].arguments[0]].tensor
                                            : Tensor();
  };
  const auto is_exact = [&](int i) {
    const bool is_zero = code[i].opcode == Opcode::kConstant && code[i].constant == 0;
    return is_zero || (tensor_at(i).defined() && tensor_at(i).dtype() == kFloat32) ||
           is_16_bit(formula, i);
  };
  if (code[at].opcode != Opcode::kAsFloat16 && code[at].opcode != Opcode::kAsBFloat16)
    return tensor_at(at).defined() && is_half(tensor_at(at).dtype());
  const auto& [opcode, arguments, constant] = code[code[at].arguments[0]];
  return (opcode == Opcode::kAdd || opcode == Opcode::kMul || opcode == Opcode::kMaximum) &&
         is_exact(arguments[0]) && is_exact(arguments[1]);
}

/// The instructions that give x and the shift, if the work is a norm's sums of x - shift and of its
/// square, with one shift for each total.
std::optional<std::pair<int, int>> shifted_powers(const prim::MapReduce& work) {
  const Formula& formula = work.reduce.formula;
  const auto& code = formula.program->code();
  const std::vector<int>& results = formula.program->results();
  if (!work.stored.empty() || results.size() != 2) return std::nullopt;
  const Program::Instruction &first = code[results[0]], &second = code[results[1]];
  if (first.opcode != Opcode::kSub || second.opcode != Opcode::kMul ||
      second.arguments[0] != results[0] || second.arguments[1] != results[0])
    return std::nullopt;
  const int value = first.arguments[0], shift = first.arguments[1];
  if (!is_16_bit(formula, value) || !is_16_bit(formula, shift)) return std::nullopt;
  const auto alone = formula_for(formula, {&values_in(*formula.program, Expr::input)[shift], 1});
  return alone && broadcasts_to(alone->shape(), work.reduce.outputs[0].shape())
             ? std::optional(std::pair(value, shift))
             : std::nullopt;
}

}  // namespace

std::optional<SplitSums> SplitSums::of(const Primitive& reader) {
  const auto* reduce = std::get_if<prim::Reduce>(&reader);
  const auto* fused = std::get_if<prim::MapReduce>(&reader);
  if (reduce == nullptr && fused == nullptr) return std::nullopt;
  SplitSums split(fused != nullptr ? *fused : prim::MapReduce{*reduce});
  const Formula& formula = split.reader_.reduce.formula;
  if (split.reader_.reduce.reduction != prim::Reduction::kSum || formula.compute != kFloat32)
    return std::nullopt;
  split.first_.finish = {};
  split.first_.reduce.scale = 1;
  // A norm's shift is an element of the result, which no epilogue has at hand. Sums in float64 need
  // none to stay accurate under a large mean, so it is applied to them afterwards.
  if (const auto powers = shifted_powers(split.reader_)) {
    const Expr value = values_in(*formula.program, Expr::input)[powers->first];
    const std::optional<Formula> plain = formula_for(formula, std::array{value, value * value});
    if (!plain) return std::nullopt;
    split.first_.reduce.formula = *plain;
    split.shift_ = powers->second;
  }
  return split;
}

std::optional<prim::MapReduce> SplitSums::second_half(const Tensors& parts, int64_t count,
                                                      int64_t stride) const {
  const prim::Reduce& whole = reader_.reduce;
  const Shape &cells = parts[0].shape(), &totals = whole.outputs[0].shape();
  int spare = cells.size() - 1;
  while (spare >= 0 && cells[spare] != 1) --spare;
  if (spare < 0 || !broadcasts_to(totals, cells)) return std::nullopt;
  const Shape shape = cells.with(spare, count);

  Formula formula{nullptr, dtype(), whole.formula.operands};
  const auto input = [&](const Operand& operand) {
    formula.operands.push_back(operand);
    return Expr::input(static_cast<int>(formula.operands.size()) - 1);
  };
  std::vector<Expr> terms;
  for (const Tensor& x : parts)
    terms.push_back(input(x.alias({shape, x.strides().with(spare, stride), x.layout().offset})));
  if (shift_) {
    // Only the total matters, so each part may stand for an equal share of the elements.
    const Expr share =
        input(static_cast<double>(whole.shape.numel()) / static_cast<double>(shape.numel()));
    const Expr shift = values_in(*whole.formula.program, Expr::input)[*shift_];
    const Expr first = terms[0] - share * shift;
    terms = {first, terms[1] - shift * (terms[0] + first)};
  }
  const std::optional<Formula> compact = formula_for(formula, terms);
  if (!compact) return std::nullopt;
  return prim::MapReduce{
      {prim::Reduction::kSum, *compact, shape, whole.outputs, whole.scale}, {}, reader_.finish};
}

}  // namespace mezzo::capturing
