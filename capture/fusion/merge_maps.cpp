#include "mezzo/capture/graph/joining.h"
#include "mezzo/capture/graph/passes.h"

namespace mezzo::capturing {
namespace {

/// The first later primitive that touches an output of the map at `position`.
std::optional<size_t> next_user(const StepGraph& graph, size_t position) {
  std::optional<size_t> next;
  for (const Tensor& output : std::get<prim::Map>(graph.primitives[position]).outputs) {
    const size_t buffer = graph.buffer_of(output);
    for (const std::vector<size_t>* users : {&graph.readers(buffer), &graph.writers(buffer)}) {
      const auto later = std::upper_bound(users->begin(), users->end(), position);
      if (later != users->end()) next = std::min(next.value_or(*later), *later);
    }
  }
  return next;
}

}  // namespace

void merge_maps(StepGraph& graph) {
  for (size_t position = 0; position < graph.primitives.size(); ++position) {
    const auto* first = std::get_if<prim::Map>(&graph.primitives[position]);
    const std::optional<size_t> next = first != nullptr ? next_user(graph, position) : std::nullopt;
    if (!next || *next - position > kFarthest || !graph.inputs_last_until(position, *next))
      continue;
    const auto* second = std::get_if<prim::Map>(&graph.primitives[*next]);
    if (std::optional<prim::Map> both =
            second != nullptr ? joined(*first, *second) : std::nullopt) {
      graph.remove(position);
      graph.replace(*next, *both);
      graph.replace(*next, without_unread_outputs(graph, *both));
    }
  }
}

}  // namespace mezzo::capturing
