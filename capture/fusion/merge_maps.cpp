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

bool conflicts(const StepGraph& graph, size_t one, size_t other) {
  const std::vector<Use> others = graph.uses(other);
  return std::ranges::any_of(graph.uses(one), [&](const Use& a) {
    return std::ranges::any_of(others, [&](const Use& b) {
      return (a.writes() || b.writes()) && overlap(a.tensor, b.tensor);
    });
  });
}

/// Lets the map at `position` also do a later one that reads the same large `x`, if that needs
/// nothing from between them. It then takes no pass of its own over `x`.
bool take_sibling(StepGraph& graph, size_t position, const Tensor& x) {
  constexpr int64_t kLeastElements = 1 << 14;
  const prim::Map first = *graph.as<prim::Map>(position);
  const std::vector<size_t>& readers = graph.readers(x);
  const auto next = std::ranges::upper_bound(readers, position);
  const auto* second = next != readers.end() ? graph.as<prim::Map>(*next) : nullptr;
  const std::optional<size_t> maker = graph.sole_writer(x);
  const auto is_x = [&](const Operand& read) {
    return read.is_tensor() && same_places(read.tensor, x);
  };
  if (second == nullptr || *next - position > kFarthest || x.numel() < kLeastElements ||
      x.shape() != first.outputs[0].shape() || !maker ||
      !is_one_of<prim::Matmul, prim::AttentionBackward>(graph.primitives[*maker]) ||
      std::ranges::none_of(second->formula.operands, is_x))
    return false;
  const size_t later = *next;
  for (size_t between = position; between < later; ++between) {
    if (!graph.is_removed(between) && conflicts(graph, between, later)) return false;
  }
  std::optional<prim::Map> both = side_by_side(first, *second);
  if (!both) return false;
  graph.remove(later);
  graph.replace(position, std::move(*both));
  return true;
}

void merge_siblings(StepGraph& graph) {
  for (size_t position = 0; position < graph.primitives.size(); ++position) {
    const auto* map = graph.as<prim::Map>(position);
    for (const Operand& read : map != nullptr ? map->formula.operands : Operands()) {
      if (read.is_tensor() && take_sibling(graph, position, read.tensor)) break;
    }
  }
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
  merge_siblings(graph);
}

}  // namespace mezzo::capturing
