#pragma once

#include "mezzo/core/primitives.h"

namespace mezzo {

/// What is wrong with a primitive by the rules of its header, as in "an operand that does not
/// broadcast"; null if nothing is. Backends trust those rules, so tests check what passes make.
const char* flaw_in(const Primitive& primitive);

}  // namespace mezzo
