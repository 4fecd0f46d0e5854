#pragma once

#include "mezzo/capture/schedule/branches.h"

namespace mezzo::capturing {

/// Where each temporary lies. Those that are never in use together share memory.
struct MemoryPlan {
  struct Place {
    /// A buffer that outlives the step, but that the step has not written yet; or else the arena.
    std::optional<size_t> host;
    int64_t offset = 0;
  };

  /// For each buffer; nothing for one that is kept or unused.
  std::vector<std::optional<Place>> places;
  int64_t temporaries = 0;
  /// What they would take apart, and what they take together.
  int64_t temporary_bytes = 0, arena_bytes = 0;
  /// Of the buffers that outlive the step.
  int64_t kept_bytes = 0;
};

/// Plans for the primitives to start in the order of `timeline`.
MemoryPlan plan_memory(const StepGraph& graph, const Timeline& timeline);

}  // namespace mezzo::capturing
