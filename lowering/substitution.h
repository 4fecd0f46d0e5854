#pragma once

#include <functional>

#include "mezzo/core/formula.h"

/// The means of building one formula out of several.
namespace mezzo {

bool same_elements(const Tensor& a, const Tensor& b);
bool same_operand(const Operand& a, const Operand& b);

/// The value of each instruction, with `input` standing for each operand that `program` reads.
std::vector<Expr> values_in(const Program& program, const std::function<Expr(int operand)>& input);
/// Likewise its results.
std::vector<Expr> substitute(const Program& program, const std::function<Expr(int operand)>& input);

}  // namespace mezzo
