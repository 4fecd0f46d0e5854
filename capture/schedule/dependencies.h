#pragma once

#include "mezzo/capture/graph/step_graph.h"

namespace mezzo::capturing {

/// For each primitive, the earlier ones that it must follow, in rising order. Any order that keeps
/// these gives the same results.
using Dependencies = std::vector<std::vector<size_t>>;

/// Those that hold while each buffer lies at its entry of `addresses`.
Dependencies dependencies_of(const StepGraph& graph, const std::vector<uintptr_t>& addresses);
/// Those that hold while no temporary shares memory.
Dependencies dependencies_of(const StepGraph& graph);

/// Whether other processes take part, so that it must run exactly once, and in its turn.
bool is_collective(const Primitive& primitive);

}  // namespace mezzo::capturing
