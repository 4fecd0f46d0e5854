#include "mezzo/capture/graph/joining.h"
#include "mezzo/capture/graph/passes.h"
#include "mezzo/core/block_pool.h"

namespace mezzo::capturing {
namespace {

std::vector<size_t> users_of(const StepGraph& graph, const Tensor& x) {
  std::vector<size_t> users;
  std::ranges::set_union(graph.readers(graph.buffer_of(x)), graph.writers(graph.buffer_of(x)),
                         std::back_inserter(users));
  return users;
}

/// How many tensors of the primitives from `first` to `last` overlap `x`.
int64_t count_uses(const StepGraph& graph, const Tensor& x, size_t first, size_t last) {
  int64_t count = 0;
  for (size_t user : users_of(graph, x)) {
    if (user < first || user > last) continue;
    count += std::ranges::count_if(graph.uses(user),
                                   [&](const Use& use) { return overlap(use.tensor, x); });
  }
  return count;
}

/// Moves the source of the copy at `position` to its target, if nothing can tell.
bool absorb(StepGraph& graph, size_t position, const prim::Map& map) {
  if (copied_by(map) == nullptr) return false;
  const Tensor &source = *copied_by(map), &target = map.outputs[0];
  if (source.strides() != target.strides() || !target.layout().is_dense()) return false;
  const Buffer& home = graph.buffers[graph.buffer_of(target)];
  const int64_t offset = target.layout().offset * size_of(target.dtype());
  if (!home.kept || home.made_by_step || home.kept->is_exposed() || target.numel() == 0 ||
      offset % BlockPool::kAlignment != 0 || !graph.is_whole_temporary(source))
    return false;
  const std::vector<size_t> users = users_of(graph, source);
  if (users.back() != position || count_uses(graph, source, position, position) != 1 ||
      count_uses(graph, target, users.front(), position) != 1)
    return false;

  for (size_t user : std::span(users).first(users.size() - 1)) {
    Primitive moved = graph.primitives[user];
    for_each_tensor(moved, [&](Tensor& x, Fields::Access /*access*/) {
      if (x.storage() != source.storage()) return;
      x = Tensor(target.storage(), x.dtype(),
                 {x.shape(), x.strides(), x.layout().offset + offset / size_of(x.dtype())});
    });
    graph.replace(user, std::move(moved));
  }
  return true;
}

}  // namespace

void write_in_place(StepGraph& graph) {
  for (size_t position = 0; position < graph.primitives.size(); ++position) {
    const auto* each = std::get_if<prim::MapEach>(&graph.primitives[position]);
    if (each == nullptr || each->unless.defined() || each->total.defined()) continue;
    Primitive rest = graph.primitives[position];
    std::vector<prim::Map>& maps = std::get<prim::MapEach>(rest).maps;
    if (std::erase_if(maps, [&](const prim::Map& map) { return absorb(graph, position, map); }) ==
        0)
      continue;
    maps.empty() ? graph.remove(position) : graph.replace(position, std::move(rest));
  }
}

}  // namespace mezzo::capturing
