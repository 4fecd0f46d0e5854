#pragma once

#include "mezzo/core/tensor.h"

namespace mezzo {

/// Raises unless every element of `condition` is true. The host does not wait, so a step that calls
/// this can be captured, and a GPU raises at its next synchronisation. `message` is a literal.
void require_all(const Tensor& condition, const char* message);

}  // namespace mezzo
