#pragma once

#include "mezzo/core/primitives/spatial.h"
#include "mezzo/cuda/jit/launcher.h"

namespace mezzo::cuda {

/// Launches an average over small windows with a stride of 1, on dense volumes. False for any
/// other. `formula` is an optional epilogue.
bool launch_box_filter(Launcher& gpu, const prim::Resample& resample, bool wide_index,
                       const Formula& formula = {});

}  // namespace mezzo::cuda
