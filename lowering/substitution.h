#pragma once

#include <functional>
#include <map>
#include <optional>

#include "mezzo/core/formula.h"

/// The means of building one formula out of several.
namespace mezzo {

bool same_elements(const Tensor& a, const Tensor& b);
bool same_operand(const Operand& a, const Operand& b);

/// The value of each instruction, with `input` standing for each operand that `program` reads.
std::vector<Expr> values_in(const Program& program, const std::function<Expr(int operand)>& input);
/// Likewise its results.
std::vector<Expr> substitute(const Program& program, const std::function<Expr(int operand)>& input);

/// `formula`, with another value for each instruction for which `replace` gives one. That is told
/// the instruction's number, and the values of those before it.
using Replacer = std::function<std::optional<Expr>(int at, const std::vector<Expr>& earlier)>;
Formula rewritten(const Formula& formula, const Replacer& replace);

/// The instruction that stands for each input of `pattern`, if that at `root` has its form.
std::optional<std::map<int, int>> matched(const Program& pattern, const Program& program, int root);
/// If `formula` is just `pattern` of some operands and constants: those, in the pattern's order.
std::optional<Operands> arguments_in(const Formula& formula, const Program& pattern);

}  // namespace mezzo
