#include <set>

#include "mezzo/capture/graph/passes.h"

namespace mezzo::capturing {
namespace {

/// Above this many elements, a launch is a small part of a map's time.
constexpr int64_t kSmall = 1 << 20;

const prim::Map* small_map(const StepGraph& graph, size_t position) {
  const auto* map = position < graph.primitives.size()
                        ? std::get_if<prim::Map>(&graph.primitives[position])
                        : nullptr;
  return map != nullptr && map->outputs[0].numel() <= kSmall ? map : nullptr;
}

/// The end of the run of maps from `first` that share a program and do not depend on each other.
size_t end_of_run(const StepGraph& graph, size_t first) {
  std::set<size_t> read, written;
  size_t end = first;
  for (; small_map(graph, end) != nullptr; ++end) {
    if (small_map(graph, end)->formula.program != small_map(graph, first)->formula.program) break;
    const std::vector<Use> uses = graph.uses(end);
    const auto clashes = [&](const Use& use) {
      return written.contains(use.buffer) || (use.writes() && read.contains(use.buffer));
    };
    if (std::any_of(uses.begin(), uses.end(), clashes)) break;
    for (const Use& use : uses) (use.writes() ? written : read).insert(use.buffer);
  }
  return end;
}

}  // namespace

void batch_maps(StepGraph& graph) {
  for (size_t first = 0, end = 0; first < graph.primitives.size();
       first = std::max(end, first + 1)) {
    end = end_of_run(graph, first);
    if (end < first + 2) continue;
    prim::MapEach each;
    for (size_t position = first; position < end; ++position) {
      each.maps.push_back(*small_map(graph, position));
      if (position > first) graph.remove(position);
    }
    graph.replace(first, std::move(each));
  }
}

}  // namespace mezzo::capturing
