#pragma once

#include "mezzo/core/primitives.h"

/// Maps and reductions in one form, for the passes that move them into other kernels.
namespace mezzo::capturing {

inline bool has_totals(const prim::MapReduce& work) { return !work.reduce.outputs.empty(); }

/// A map is seen as work with no totals. Nothing for work that can take no more.
std::optional<prim::MapReduce> as_joinable(const Primitive& primitive);

/// The same work, whose loop is over the elements of `from`, as a loop over those of `view`, if all
/// its tensors can be seen so. They then have its rank.
std::optional<prim::MapReduce> reshaped(prim::MapReduce work, const Layout& from,
                                        const Layout& view);
/// Likewise, with the elements in their old order, which becomes that of `model` in memory.
std::optional<prim::MapReduce> reshaped(prim::MapReduce work, const Layout& model);

}  // namespace mezzo::capturing
