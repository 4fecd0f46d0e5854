#include "mezzo/capture/graph/passes.h"
#include "mezzo/capture/schedule/dependencies.h"

namespace mezzo::capturing {
namespace {

/// These report bad input, which is an effect even if nothing reads their results.
bool can_raise(const Primitive& primitive) {
  return is_one_of<prim::Assert, prim::Gather, prim::Scatter, prim::CrossEntropy>(primitive);
}

}  // namespace

void remove_dead_code(StepGraph& graph) {
  std::vector<bool> wanted;
  wanted.reserve(graph.buffers.size());
  for (const Buffer& buffer : graph.buffers) wanted.push_back(buffer.kept != nullptr);
  for (size_t position = graph.primitives.size(); position-- > 0;) {
    const std::vector<Use> uses = graph.uses(position);
    const auto matters = [&](const Use& use) { return use.writes() && wanted[use.buffer]; };
    const Primitive& primitive = graph.primitives[position];
    if (!can_raise(primitive) && !is_collective(primitive) &&
        std::none_of(uses.begin(), uses.end(), matters)) {
      graph.remove(position);
      continue;
    }
    for (const Use& use : uses) {
      if (use.reads()) wanted[use.buffer] = true;
    }
  }
}

}  // namespace mezzo::capturing
