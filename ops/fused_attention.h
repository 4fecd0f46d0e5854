#pragma once

#include "mezzo/core/primitives/attention.h"

namespace mezzo {

/// Whether the device of `inputs` has a kernel for them. Their dtypes are final, and their sizes
/// may be 0.
bool can_fuse(const prim::AttentionInputs& inputs);

/// Runs that kernel, and records it as `op` of `query`, `key` and `value` in `inputs`. It draws the
/// noise for dropout itself.
Tensor fused_attention(const char* op, prim::AttentionInputs inputs);

}  // namespace mezzo
