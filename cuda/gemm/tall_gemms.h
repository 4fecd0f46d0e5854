#pragma once

#include "mezzo/core/primitives/tall_gemms.h"
#include "mezzo/cuda/jit/launcher.h"

namespace mezzo::cuda {

/// Reads each operand once, in one launch. False, with nothing done, if one is not aligned.
bool run_together(Launcher& gpu, const prim::TallGemms& batch);

}  // namespace mezzo::cuda
