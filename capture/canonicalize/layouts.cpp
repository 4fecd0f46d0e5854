#include "mezzo/capture/graph/joining.h"
#include "mezzo/capture/graph/passes.h"
#include "mezzo/capture/loops/stacking.h"

namespace mezzo::capturing {
namespace {

constexpr int64_t kWidestLoad = 16;

/// The maps of a primitive that does nothing but copy, with or without a cast.
std::span<const prim::Map> copies_at(const StepGraph& graph, size_t position) {
  std::span<const prim::Map> maps;
  if (const auto* map = graph.as<prim::Map>(position)) maps = {map, 1};
  if (const auto* each = graph.as<prim::MapEach>(position); each && is_plain(*each))
    maps = each->maps;
  const auto is_move = [](const prim::Map& map) {
    return map.formula.program == &Program::identity();
  };
  return std::ranges::all_of(maps, is_move) ? maps : maps.first(0);
}

bool is_formula(const Primitive& primitive) {
  return is_one_of<prim::Map, prim::MapEach, prim::Reduce, prim::RowPasses>(primitive);
}

/// The bytes that divide the address of each run of elements, up to the most that a load needs.
int64_t alignment_of(const Tensor& x) {
  int64_t bits = x.layout().offset;
  for (int d = 0; d < x.dim(); ++d) bits |= x.size(d) > 1 && x.stride(d) != 1 ? x.stride(d) : 0;
  return int64_t{1} << std::countr_zero(
             static_cast<uint64_t>(bits * size_of(x.dtype()) | kWidestLoad));
}

/// Whether the work at `position` runs as well with `moved` in place of its tensor `x`.
bool runs_as_well(const StepGraph& graph, size_t position, const Tensor& x, const Tensor& moved) {
  const Primitive& work = graph.primitives[position];
  if (!copies_at(graph, position).empty()) return true;
  const bool is_loss = is_one_of<prim::CrossEntropy>(work);
  if (moved.dtype() != x.dtype() && !is_formula(work) && (!is_loss || x.dim() != 2)) return false;
  if (!is_loss &&
      alignment_of(moved) < alignment_of(x) * size_of(moved.dtype()) / size_of(x.dtype()))
    return false;
  // Other kernels may count on the start that an allocator gives, however odd the rows.
  if (lie_alike(x, moved))
    return is_one_of(work, prim::BasicFamily()) || is_formula(work) ||
           (moved.layout().offset - x.layout().offset) * size_of(x.dtype()) % kWidestLoad == 0;
  constexpr int64_t kLeastRunBytes = 64;
  const Shape order = memory_order(x.layout()), new_order = memory_order(moved.layout());
  if (order.empty() || new_order.empty()) return false;
  const int64_t inner = new_order.back();
  const bool is_long = is_loss || x.size(inner) * size_of(x.dtype()) >= kLeastRunBytes;
  const bool keeps_runs =
      moved.stride(inner) == 1 &&
      (x.stride(order.back()) == 1 ? order.back() == inner && is_long : inner >= x.dim() - 2);
  bool rises = true;
  for (int d = 0; d < x.dim(); ++d) rises &= moved.stride(d) > 0 || x.size(d) == 1;
  return keeps_runs &&
         (is_formula(work) ||
          (rises &&
           (is_loss || is_one_of<prim::Matmul, prim::Attention, prim::AttentionBackward>(work))));
}

/// Points all of `users` at where `move` puts their tensors in the buffer of `old`, or else none.
bool move_users(StepGraph& graph, std::span<const size_t> users, const Tensor& old,
                const std::function<std::optional<Tensor>(const Tensor&)>& move) {
  std::vector<Primitive> moved;
  bool possible = true;
  for (size_t i = 0; i < users.size() && possible; ++i) {
    for_each_tensor(moved.emplace_back(graph.primitives[users[i]]), [&](Tensor& x, auto) {
      if (!possible || x.storage() != old.storage()) return;
      const std::optional<Tensor> there = move(x);
      possible = there && runs_as_well(graph, users[i], x, *there);
      if (possible) x = *there;
    });
  }
  for (size_t i = 0; i < users.size() && possible; ++i)
    graph.replace(users[i], std::move(moved[i]));
  return possible;
}

/// Of the parts that are copied out of `x`, and that are still wanted at about `position`.
int64_t bytes_of_lasting_copies(const StepGraph& graph, const Tensor& x, size_t position) {
  int64_t bytes = 0;
  for (const size_t reader : graph.readers(x)) {
    const auto* map = graph.as<prim::Map>(reader);
    if (map == nullptr || copied_by(*map) == nullptr) continue;
    const std::vector<size_t>& users = graph.readers(map->outputs[0]);
    if (!users.empty() && users.back() + kFarthest >= position)
      bytes += bytes_touched(map->outputs[0]);
  }
  return bytes;
}

/// Lets the readers of a copy, or of the parts of a concatenation, read the originals.
void read_originals(StepGraph& graph, size_t position, std::span<const prim::Map> copies) {
  const Tensor copy = copies[0].outputs[0];
  std::vector<size_t> readers = graph.readers(copy);
  std::erase(readers, position);
  if (graph.is_kept(copy) || graph.writers(copy).size() != 1 || readers.empty() ||
      readers[0] < position)
    return;
  const auto lasts = [&](const prim::Map& map) {
    const Tensor& original = map.formula.operands[0].tensor;
    if (!map.formula.operands[0].is_tensor() || map.outputs[0].storage() != copy.storage())
      return false;
    const bool is_exact =
        original.dtype() == copy.dtype() ||
        (is_half(original.dtype()) && copy.dtype() == kFloat32 && copy.numel() > 1);
    // A small part must not keep the whole alive for long.
    const bool is_cheap =
        original.storage()->bytes() <= 2 * copy.storage()->bytes() || graph.is_kept(original) ||
        graph.readers(original).back() + kFarthest >= readers.back() ||
        original.storage()->bytes() <= 2 * bytes_of_lasting_copies(graph, original, readers.back());
    return is_exact && is_cheap && graph.lasts(original, position, readers.back());
  };
  size_t part = 0;
  const auto move = [&](const Tensor& x) {
    std::optional<Tensor> found;
    for (size_t tried = 0; tried < copies.size() && !found; ++tried) {
      found = relocated(x, copies[part].outputs[0], copies[part].formula.operands[0].tensor);
      if (!found) part = (part + 1) % copies.size();
    }
    return found;
  };
  if (std::ranges::all_of(copies, lasts) && move_users(graph, readers, copy, move))
    graph.remove(position);
}

/// The copies of a stack, whose entries a loop's batch has put side by side, become one.
void join_copies(StepGraph& graph, size_t position, std::span<const prim::Map> copies) {
  Tensors sources, targets;
  for (const prim::Map& map : copies) {
    if (copied_by(map) == nullptr || structure_of(map) != structure_of(copies[0])) return;
    sources.push_back(*copied_by(map));
    targets.push_back(map.outputs[0]);
  }
  const std::optional<Tensor> source = as_stack(sources), target = as_stack(targets);
  if (source && target) graph.replace(position, prim::Map{value_of(*source), {*target}});
}

std::vector<size_t> users_of(const StepGraph& graph, const Tensor& x) {
  std::vector<size_t> users;
  std::ranges::set_union(graph.readers(x), graph.writers(x), std::back_inserter(users));
  return users;
}

/// How many tensors of the primitives from `first` up to `end` overlap `x`.
int64_t count_uses(const StepGraph& graph, const Tensor& x, size_t first, size_t end) {
  int64_t count = 0;
  for (size_t user : users_of(graph, x)) {
    if (user < first || user >= end) continue;
    count += std::ranges::count_if(graph.uses(user),
                                   [&](const Use& use) { return overlap(use.tensor, x); });
  }
  return count;
}

/// Whether each user only stores float32 results in `x`, so that it could round them itself.
bool is_only_stored(const StepGraph& graph, const Tensor& x, std::span<const size_t> users) {
  const auto can_round = [&](const prim::Map& map) {
    const auto reads = [&](const Operand& y) {
      return y.is_tensor() && y.tensor.storage() == x.storage();
    };
    return (map.formula.compute == kFloat32 || writes_zeros(map)) &&
           std::ranges::none_of(map.formula.operands, reads);
  };
  return x.dtype() == kFloat32 && std::ranges::all_of(users, [&](size_t user) {
           const auto* map = graph.as<prim::Map>(user);
           const std::span<const prim::Map> maps = map ? std::span(map, 1) : copies_at(graph, user);
           return !maps.empty() && std::ranges::all_of(maps, can_round);
         });
}

/// Whether nothing could tell if the source of this copy had been made in its target.
bool can_make_in_target(const StepGraph& graph, size_t position, const prim::Map& map) {
  const Tensor &source = map.formula.operands[0].tensor, &target = map.outputs[0];
  if (!map.formula.operands[0].is_tensor() || source.shape() != target.shape() ||
      !graph.is_whole_temporary(source) || source.storage() == target.storage())
    return false;
  const std::vector<size_t> users = users_of(graph, source);
  const std::shared_ptr<Storage>& home = graph.buffers[graph.buffer_of(target)].kept;
  // A small part must not bring the whole to life long before its time.
  const bool is_cheap = home ? !home->is_exposed()
                             : position - users[0] <= kFarthest ||
                                   4 * bytes_touched(target) >= target.storage()->bytes();
  return is_cheap && users.size() > 1 && users.back() == position &&
         count_uses(graph, source, position, position + 1) == 1 &&
         count_uses(graph, target, users[0], position) == 0 &&
         (source.dtype() == target.dtype() ||
          (is_half(target.dtype()) &&
           is_only_stored(graph, source, std::span(users).first(users.size() - 1))));
}

void make_in_targets(StepGraph& graph, bool are_kept) {
  for (size_t position = 0; position < graph.primitives.size(); ++position) {
    const std::span<const prim::Map> copies = copies_at(graph, position);
    // All are judged first, as the parts of a concatenation overlap in their ranges of addresses.
    std::vector<bool> can_go;
    for (const prim::Map& map : copies)
      can_go.push_back((are_kept || !graph.is_kept(map.outputs[0])) &&
                       can_make_in_target(graph, position, map));
    prim::MapEach rest;
    for (size_t i = 0; i < copies.size(); ++i) {
      const Tensor &source = copies[i].formula.operands[0].tensor, &target = copies[i].outputs[0];
      std::vector<size_t> users = can_go[i] ? users_of(graph, source) : std::vector<size_t>();
      std::erase(users, position);
      const auto move = [&](const Tensor& x) { return relocated(x, source, target); };
      if (!can_go[i] || !move_users(graph, users, source, move)) rest.maps.push_back(copies[i]);
    }
    if (rest.maps.size() == copies.size()) continue;
    if (rest.maps.empty()) graph.remove(position);
    if (rest.maps.size() == 1) graph.replace(position, rest.maps[0]);
    if (rest.maps.size() > 1) graph.replace(position, std::move(rest));
  }
}

}  // namespace

void skip_copies(StepGraph& graph) {
  for (size_t position = 0; position < graph.primitives.size(); ++position) {
    if (copies_at(graph, position).size() >= kLeastRepeats)
      join_copies(graph, position, copies_at(graph, position));
    if (const auto copies = copies_at(graph, position); !copies.empty())
      read_originals(graph, position, copies);
  }
}

void choose_layouts(StepGraph& graph) {
  skip_copies(graph);
  graph.close_gaps();
  make_in_targets(graph, /*are_kept=*/false);
}

void write_in_place(StepGraph& graph) { make_in_targets(graph, /*are_kept=*/true); }

}  // namespace mezzo::capturing
