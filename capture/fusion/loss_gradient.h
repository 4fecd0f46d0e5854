#pragma once

#include "mezzo/core/primitives/basic.h"

namespace mezzo::capturing {

/// If `map` stores CrossEntropy::kGradient for the whole of `loss`: the formula, over [rows, 1], of
/// the gradient of each row's loss, which is 0 where that is ignored.
std::optional<Formula> gradient_of_rows(const prim::CrossEntropy& loss, const prim::Map& map);

}  // namespace mezzo::capturing
