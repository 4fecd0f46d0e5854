#pragma once

#include <set>

#include "mezzo/capture/graph/step_graph.h"

namespace mezzo::capturing {

/// Runs the GEMMs, convolutions and the like that passes have made, once each, on scratch
/// memory. A GPU chooses their kernels by timing, which it cannot do while it records a graph.
void warm_up_new_work(const StepGraph& graph, const std::set<std::vector<int64_t>>& known_problems,
                      Device device);

/// The kinds, settings, dtypes and layouts of the primitives whose kernels may be timed.
std::set<std::vector<int64_t>> problems_of(const StepGraph& graph);

}  // namespace mezzo::capturing
