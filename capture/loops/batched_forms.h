#pragma once

#include "mezzo/capture/loops/stacking.h"

/// One primitive that does the work of several alike ones, from what Stacker::stacked makes of
/// them.
namespace mezzo::capturing {

/// A GEMM with an inner size above this is best run by itself, which lets a library split it.
inline constexpr int64_t kLongInnerSize = 2048;

/// Whether repeats of this primitive have such a form at all.
bool can_batch(const Primitive& primitive);

/// Gives each repeat's result in its own place; nothing if the stacks do not lie so as to allow it.
std::optional<Primitive> batched(Primitive stacked, Stacker& stacker);

/// Gives the sum of all the repeats' results, in the place of `one`'s. For GEMMs, sums and
/// scatters that add, whose output in `stacked` is ignored.
Primitive summed(Primitive stacked, const Primitive& one, Stacker& stacker);

}  // namespace mezzo::capturing
