#pragma once

#include "mezzo/core/primitives/basic.h"
#include "mezzo/cuda/jit/launcher.h"

namespace mezzo::cuda {

/// Sorts the entries by where they go, so that those which meet are applied in row-major order.
void scatter_in_order(Launcher& gpu, const prim::Scatter& scatter);

}  // namespace mezzo::cuda
