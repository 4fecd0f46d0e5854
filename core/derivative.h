#pragma once

#include "mezzo/core/expr.h"

namespace mezzo {

/// The derivative of a program's one result by its operand `by`, times a further operand at
/// `seed`. Found symbolically, once for each question.
const Program& derivative(const Program& program, int by, int seed);
/// The same, to be made part of another program.
Expr derivative_as_expr(const Program& program, int by, int seed);

}  // namespace mezzo
