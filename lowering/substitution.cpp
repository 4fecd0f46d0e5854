#include "mezzo/lowering/substitution.h"

namespace mezzo {

bool same_elements(const Tensor& a, const Tensor& b) {
  return a.storage() == b.storage() && a.dtype() == b.dtype() && a.layout() == b.layout();
}

bool same_operand(const Operand& a, const Operand& b) {
  return a.kind == b.kind && a.scalar.dtype() == b.scalar.dtype() &&
         a.scalar.bits() == b.scalar.bits() &&
         (!a.tensor.defined() || same_elements(a.tensor, b.tensor));
}

std::vector<Expr> values_in(const Program& program, const std::function<Expr(int operand)>& input) {
  std::vector<Expr> values;
  for (const auto& [opcode, arguments, constant] : program.code()) {
    if (opcode == Opcode::kInput) {
      values.push_back(input(arguments[0]));
    } else if (opcode == Opcode::kConstant) {
      values.emplace_back(constant);
    } else {
      std::vector<Expr> given;
      given.reserve(arity(opcode));
      for (int k = 0; k < arity(opcode); ++k) given.push_back(values[arguments[k]]);
      values.emplace_back(opcode, std::move(given));
    }
  }
  return values;
}

std::vector<Expr> substitute(const Program& program,
                             const std::function<Expr(int operand)>& input) {
  const std::vector<Expr> values = values_in(program, input);
  std::vector<Expr> results;
  results.reserve(program.results().size());
  for (int result : program.results()) results.push_back(values[result]);
  return results;
}

}  // namespace mezzo
