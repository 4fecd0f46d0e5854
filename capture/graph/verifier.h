#pragma once

#include "mezzo/capture/graph/step_graph.h"

namespace mezzo::capturing {

/// Raises, with the name of the pass that is to blame, unless `graph` is well formed, writes all
/// the lasting memory that `before` did, and reads no more unwritten memory.
void verify(const StepGraph& graph, const StepGraph& before, const char* pass);

}  // namespace mezzo::capturing
