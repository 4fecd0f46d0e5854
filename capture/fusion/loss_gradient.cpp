#include "mezzo/capture/fusion/loss_gradient.h"

#include "mezzo/capture/graph/joining.h"
#include "mezzo/core/views.h"

namespace mezzo::capturing {
namespace {

/// The arguments of CrossEntropy::kGradient.
enum GradientRole : uint8_t { kLogit, kPeak, kLogSum, kColumn, kTarget, kIgnored, kOfRow };

/// Inlined copies leave roundings of what is, or will be, stored in `dtype` anyway.
int before_rounding(const Program& program, int at, DType dtype) {
  const Opcode rounding = dtype == kFloat16 ? Opcode::kAsFloat16 : Opcode::kAsBFloat16;
  while (is_half(dtype) && program.code()[at].opcode == rounding)
    at = program.code()[at].arguments[0];
  return at;
}

bool is_read_by_row(const Operand& read, const Tensor& of_rows) {
  return read.is_tensor() && same_places(read.tensor, views::unsqueeze(of_rows, 1));
}

bool is_same_along_rows(const Operand& read) {
  return read.kind == Operand::Kind::kScalar ||
         (read.is_tensor() && (read.tensor.dim() == 0 || read.tensor.size(-1) == 1));
}

}  // namespace

std::optional<Formula> gradient_of_rows(const prim::CrossEntropy& loss, const prim::Map& map) {
  const Program& program = *map.formula.program;
  const std::optional<std::map<int, int>> match =
      matched(program_of(prim::CrossEntropy::kGradient), program,
              before_rounding(program, program.results()[0], map.outputs[0].dtype()));
  if (map.outputs.size() != 1 || map.outputs[0].shape() != loss.logits.shape() || !match)
    return std::nullopt;

  std::map<int, int> at = *match;
  at[kLogit] = before_rounding(program, at[kLogit], loss.logits.dtype());
  Operands read;
  for (const int role : {kLogit, kPeak, kLogSum, kColumn, kTarget, kIgnored}) {
    const Program::Instruction& load = program.code()[at[role]];
    if (load.opcode != Opcode::kInput) return std::nullopt;
    read.push_back(map.formula.operands[load.arguments[0]]);
  }
  if (!same_operand(read[kLogit], loss.logits) || !is_read_by_row(read[kPeak], loss.peaks) ||
      !is_read_by_row(read[kLogSum], loss.log_sums) ||
      !same_operand(read[kColumn], Operand::coordinate(1)) ||
      !is_read_by_row(read[kTarget], loss.targets) ||
      !same_operand(read[kIgnored], loss.ignore_index))
    return std::nullopt;

  const std::vector<Expr> values = values_in(program, Expr::input);
  const std::array result = {
      where(values[at[kTarget]] == values[at[kIgnored]], 0, values[at[kOfRow]])};
  FormulaJoiner joiner(map.formula.compute);
  bool possible = true;
  const std::vector<Expr> results = substitute(Program::compile(result), [&](int operand) {
    possible &= is_same_along_rows(map.formula.operands[operand]);
    return joiner.input(map.formula.operands[operand]);
  });
  return possible ? joiner.finish(results) : std::nullopt;
}

}  // namespace mezzo::capturing
