#pragma once

#include "mezzo/capture/step_graph.h"

namespace mezzo::capturing {

struct MemoryPlan {
  int64_t temporaries = 0;
  /// What they would take apart, and what they take together.
  int64_t temporary_bytes = 0, arena_bytes = 0;
  /// Of the buffers that outlive the step.
  int64_t kept_bytes = 0;
};

/// Gives every stand-in its memory: a kept buffer's own, or for a temporary a place in one arena,
/// shared with others whose lifetimes it does not overlap.
MemoryPlan bind_memory(const StepGraph& graph, Device device);

}  // namespace mezzo::capturing
