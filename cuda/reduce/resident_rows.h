#pragma once

#include "mezzo/core/primitives/row_passes.h"
#include "mezzo/cuda/jit/launcher.h"

namespace mezzo::cuda {

/// Runs all the passes on rows that are loaded once and stay in registers. False, with nothing
/// done, if the rows are too long or do not lie along memory.
bool run_on_resident_rows(Launcher& gpu, const prim::RowPasses& passes);

}  // namespace mezzo::cuda
