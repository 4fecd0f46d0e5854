#pragma once

#include "mezzo/capture/schedule/dependencies.h"
#include "mezzo/core/schedule.h"

namespace mezzo::capturing {

/// Which primitives are expected to run side by side.
struct Timeline {
  /// Positions, in the order in which they start.
  std::vector<size_t> order;
  /// For each entry of `order`: its branch, and the last entry that starts before it ends.
  std::vector<int> branches;
  std::vector<size_t> overlaps_until;
};

/// Spreads independent work over a few branches, by rough costs. No primitive starts before the
/// one that was recorded `lookahead` places earlier, which bounds the memory in use; with 0, only
/// collectives leave the first branch. One that makes a temporary of more than `most_early_bytes`
/// also waits for all that was recorded before it.
Timeline plan_timeline(const StepGraph& graph, const Dependencies& dependencies, size_t lookahead,
                       int64_t most_early_bytes);

/// For each primitive, whether it could take twice as long and not hold the step up.
std::vector<bool> with_slack(const StepGraph& graph, const Dependencies& dependencies);

/// The fewest waits between branches that keep `dependencies`.
std::vector<Schedule::Place> places_of(const std::vector<int>& branches,
                                       const Dependencies& dependencies);

}  // namespace mezzo::capturing
