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

namespace {

std::vector<Expr> replaced_values(const Program& program,
                                  const std::function<Expr(int operand)>& input,
                                  const Replacer& replace) {
  std::vector<Expr> values;
  for (const auto& [opcode, arguments, constant] : program.code()) {
    if (const auto other =
            replace ? replace(static_cast<int>(values.size()), values) : std::nullopt) {
      values.push_back(*other);
    } else if (opcode == Opcode::kInput) {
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

}  // namespace

std::vector<Expr> values_in(const Program& program, const std::function<Expr(int operand)>& input) {
  return replaced_values(program, input, nullptr);
}

Formula rewritten(const Formula& formula, const Replacer& replace) {
  const std::vector<Expr> values = replaced_values(*formula.program, Expr::input, replace);
  std::vector<Expr> results;
  for (const int result : formula.program->results()) results.push_back(values[result]);
  return {&Program::compile(results), formula.compute, formula.operands};
}

std::vector<Expr> substitute(const Program& program,
                             const std::function<Expr(int operand)>& input) {
  const std::vector<Expr> values = values_in(program, input);
  std::vector<Expr> results;
  results.reserve(program.results().size());
  for (int result : program.results()) results.push_back(values[result]);
  return results;
}

std::optional<std::map<int, int>> matched(const Program& pattern, const Program& program,
                                          int root) {
  std::map<int, int> instruction_of;
  const auto holds = [&](const auto& self, int wanted_at, int found_at) -> bool {
    const Program::Instruction &wanted = pattern.code()[wanted_at],
                               &found = program.code()[found_at];
    if (wanted.opcode == Opcode::kInput)
      return instruction_of.try_emplace(wanted.arguments[0], found_at).first->second == found_at;
    bool is_same = wanted.opcode == found.opcode && wanted.constant == found.constant;
    for (int k = 0; is_same && k < arity(wanted.opcode); ++k)
      is_same = self(self, wanted.arguments[k], found.arguments[k]);
    return is_same;
  };
  return holds(holds, pattern.results()[0], root) ? std::optional(instruction_of) : std::nullopt;
}

std::optional<Operands> arguments_in(const Formula& formula, const Program& pattern) {
  const Program& program = *formula.program;
  const std::optional<std::map<int, int>> match = matched(pattern, program, program.results()[0]);
  if (!match || program.results().size() != 1) return std::nullopt;
  Operands arguments;
  for (const auto& [input, at] : *match) {
    const Program::Instruction& found = program.code()[at];
    if (arity(found.opcode) > 0) return std::nullopt;
    arguments.push_back(found.opcode == Opcode::kInput ? formula.operands[found.arguments[0]]
                                                       : Operand(found.constant));
  }
  return arguments;
}

}  // namespace mezzo
