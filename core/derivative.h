#pragma once

#include "mezzo/core/expr.h"

namespace mezzo {

/// The derivative of a program's one result by its operand `by`, times a further operand at
/// `seed`. Found symbolically, once for each question.
const Program& derivative(const Program& program, int by, int seed);

}  // namespace mezzo
