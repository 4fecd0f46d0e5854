#include "mezzo/capture/passes/joining.h"

namespace mezzo::capturing {
namespace {

constexpr size_t kMostOperands = 20, kMostInstructions = 160;

bool same_operand(const Operand& a, const Operand& b) {
  return a.kind == b.kind && a.scalar.dtype() == b.scalar.dtype() &&
         a.scalar.bits() == b.scalar.bits() &&
         (!a.tensor.defined() || same_elements(a.tensor, b.tensor));
}

}  // namespace

bool same_elements(const Tensor& a, const Tensor& b) {
  return a.storage() == b.storage() && a.dtype() == b.dtype() && a.layout() == b.layout();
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
  std::vector<Expr> values, results;
  for (const auto& [opcode, arguments, constant] : formula.program->code()) {
    if (opcode == Opcode::kInput) {
      values.push_back(value_of(formula.operands[arguments[0]]));
    } else if (opcode == Opcode::kConstant) {
      values.emplace_back(constant);
    } else {
      std::vector<Expr> given;
      given.reserve(arity(opcode));
      for (int k = 0; k < arity(opcode); ++k) given.push_back(values[arguments[k]]);
      values.emplace_back(opcode, std::move(given));
    }
  }
  for (int result : formula.program->results()) results.push_back(values[result]);
  return results;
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

}  // namespace mezzo::capturing
