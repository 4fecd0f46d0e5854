#pragma once

#include <functional>

#include "mezzo/core/formula.h"

/// The means of building one formula out of several.
namespace mezzo {

bool same_elements(const Tensor& a, const Tensor& b);
bool same_operand(const Operand& a, const Operand& b);

/// The results of `program`, with `input` standing for each operand that it reads.
std::vector<Expr> substitute(const Program& program, const std::function<Expr(int operand)>& input);

}  // namespace mezzo
