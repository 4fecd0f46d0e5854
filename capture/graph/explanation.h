#pragma once

#include "mezzo/capture/schedule/memory_plan.h"

namespace mezzo::capturing {

/// The memory plan, then a line for each primitive: what it calculates, and what it writes.
std::string explain(const StepGraph& graph, size_t recorded_primitives, const MemoryPlan& plan,
                    const std::vector<int>& branches);

}  // namespace mezzo::capturing
