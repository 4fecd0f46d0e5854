#pragma once

#include "mezzo/capture/graph/step_graph.h"

namespace mezzo::capturing {

/// Positions, in rising order.
using Group = std::vector<size_t>;

/// Reorders the step so that the members of each group follow each other, from where its first
/// member was; what else they need moves ahead of them. Returns the groups for which that was
/// possible, at their new positions. No two groups may share a member.
std::vector<Group> bring_together(StepGraph& graph, const std::vector<Group>& groups);

}  // namespace mezzo::capturing
