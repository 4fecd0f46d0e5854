#pragma once

#include "mezzo/core/primitives/region.h"

namespace mezzo {

/// Whether a GEMM's epilogue is just a ReLU, which libraries apply at no cost.
bool is_rectified_gemm(const prim::Region& region);

/// Whether the region has a form that Mezzo's kernels take. The CPU takes the same ones, so that
/// both backends go the same road.
bool suits_a_kernel(const prim::Region& region);

}  // namespace mezzo
