#pragma once

#include "mezzo/core/primitives.h"

/// Maps and reductions in one form, for the passes that move them into other kernels.
namespace mezzo::capturing {

inline bool has_totals(const prim::MapReduce& work) { return !work.reduce.outputs.empty(); }

/// A map is seen as work with no totals. Nothing for work that can take no more.
std::optional<prim::MapReduce> as_joinable(const Primitive& primitive);

/// The same work as a loop over the shape of `model`, if all its tensors can be viewed so. Its
/// elements keep their order, which becomes that of `model` in memory.
std::optional<prim::MapReduce> reshaped(prim::MapReduce work, const Layout& model);

/// Whether a loop over the shape of `written` finds each of its elements in its own place in
/// `read`.
bool reads_each_element(const Operand& read, const Tensor& written);

}  // namespace mezzo::capturing
