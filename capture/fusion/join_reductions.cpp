#include "mezzo/capture/fusion/map_reduces.h"
#include "mezzo/capture/graph/joining.h"
#include "mezzo/capture/graph/passes.h"
#include "mezzo/core/views.h"

namespace mezzo::capturing {
namespace {

using prim::MapReduce;

constexpr size_t kMostResults = 6, kMostHostsToTry = 4;

Layout loop_of(const MapReduce& work) {
  const Shape& shape = work.reduce.shape;
  return work.stored.empty() ? Layout{shape, contiguous_strides(shape)} : work.stored[0].layout();
}

const Tensor* find_storage(const Tensors& tensors, const Tensor& x) {
  if (!x.defined()) return nullptr;
  const auto found = std::ranges::find(tensors, x.storage(), &Tensor::storage);
  return found != tensors.end() ? &*found : nullptr;
}

bool reads_each_element(const Operand& read, const Tensor& written) {
  return read.is_tensor() && read.tensor.numel() == written.numel() &&
         same_places(views::expand(read.tensor, written.shape()), written);
}

/// `is_needed` tells whether anything else still reads a tensor that the host stores.
std::optional<MapReduce> joined(const MapReduce& host, const MapReduce& guest,
                                const std::function<bool(const Tensor&)>& is_needed) {
  const prim::Reduce &first = host.reduce, &second = guest.reduce;
  const DType compute = first.formula.compute;
  if (second.formula.compute != compute || (!has_totals(host) && !has_totals(guest)))
    return std::nullopt;
  if (has_totals(host) && has_totals(guest) &&
      (first.reduction != second.reduction || first.scale != second.scale ||
       first.outputs[0].shape() != second.outputs[0].shape()))
    return std::nullopt;

  FormulaJoiner joiner(compute);
  const std::vector<Expr> early =
      results_of(first.formula, [&](const Operand& operand) { return joiner.input(operand); });
  bool possible = true;
  const std::vector<Expr> late = results_of(second.formula, [&](const Operand& read) {
    possible &= find_storage(first.outputs, read.tensor) == nullptr;
    const Tensor* stored = find_storage(host.stored, read.tensor);
    if (stored == nullptr) return joiner.input(read);
    const std::optional<Expr> value =
        as_stored(early[stored - host.stored.data()], stored->dtype(), compute);
    possible &= value && reads_each_element(read, *stored);
    return value.value_or(0);
  });

  MapReduce both{has_totals(host) ? first : second};
  both.reduce.outputs = first.outputs;
  both.reduce.outputs.insert(both.reduce.outputs.end(), second.outputs.begin(),
                             second.outputs.end());
  std::vector<Expr> results;
  for (size_t i = 0; i < host.stored.size(); ++i) {
    if (!is_needed(host.stored[i])) continue;
    both.stored.push_back(host.stored[i]);
    results.push_back(early[i]);
  }
  both.stored.insert(both.stored.end(), guest.stored.begin(), guest.stored.end());
  results.insert(results.end(), late.begin(), late.begin() + std::ssize(guest.stored));
  results.insert(results.end(), early.begin() + std::ssize(host.stored), early.end());
  results.insert(results.end(), late.begin() + std::ssize(guest.stored), late.end());
  const std::optional<Formula> formula =
      possible && results.size() <= kMostResults ? joiner.finish(results) : std::nullopt;
  if (!formula) return std::nullopt;
  both.reduce.formula = *formula;
  return both;
}

/// Earlier work on the guest's full-size operands: what wrote them, and then what last read them.
std::vector<size_t> hosts_for(const StepGraph& graph, size_t position, const MapReduce& guest) {
  std::vector<size_t> hosts;
  for (const bool written : {true, false}) {
    for (const Operand& operand : guest.reduce.formula.operands) {
      if (!operand.is_tensor() || operand.tensor.numel() != guest.reduce.shape.numel()) continue;
      const size_t buffer = graph.buffer_of(operand.tensor);
      const std::vector<size_t>& users = written ? graph.writers(buffer) : graph.readers(buffer);
      const auto end = std::ranges::lower_bound(users, position);
      const auto count = std::min<ptrdiff_t>(end - users.begin(), written ? 1 : kMostHostsToTry);
      std::reverse_copy(end - count, end, std::back_inserter(hosts));
    }
  }
  return hosts;
}

void join_earlier_work(StepGraph& graph, size_t position, const MapReduce& guest) {
  const auto is_needed = [&](const Tensor& x) {
    const size_t buffer = graph.buffer_of(x);
    return graph.buffers[buffer].kept || graph.readers(buffer) != std::vector{position};
  };
  for (const size_t place : hosts_for(graph, position, guest)) {
    if (!has_totals(guest) && position - place > kFarthest) continue;
    const std::optional<MapReduce> host = as_joinable(graph.primitives[place]);
    if (!host || !graph.can_join(position, place)) continue;
    const std::optional<MapReduce> moved = reshaped(guest, loop_of(*host));
    if (std::optional<MapReduce> both = moved ? joined(*host, *moved, is_needed) : std::nullopt) {
      graph.remove(position);
      return graph.replace(place, std::move(*both));
    }
  }
}

std::optional<MapReduce> finished_by(MapReduce host, const MapReduce& map) {
  const std::optional<MapReduce> last = reshaped(map, host.reduce.outputs[0].layout());
  if (!last) return std::nullopt;
  for (const Operand& operand : last->reduce.formula.operands) {
    if (operand.kind == Operand::Kind::kScalar) continue;
    const Tensor* total = find_storage(host.reduce.outputs, operand.tensor);
    if (!operand.is_tensor() || find_storage(host.stored, operand.tensor) != nullptr ||
        (total != nullptr && !reads_each_element(operand, *total)))
      return std::nullopt;
  }
  host.finish = {last->reduce.formula, last->stored};
  return host;
}

void finish_earlier_reduction(StepGraph& graph, size_t position, const MapReduce& map) {
  for (const Use& use : graph.uses(position)) {
    const std::vector<size_t>& writers = graph.writers(use.buffer);
    const auto next = std::ranges::lower_bound(writers, position);
    if (use.writes() || next == writers.begin()) continue;
    const size_t place = *std::prev(next);
    const std::optional<MapReduce> host = as_joinable(graph.primitives[place]);
    if (!host || !has_totals(*host) || !graph.can_join(position, place)) continue;
    if (std::optional<MapReduce> finished = finished_by(*host, map)) {
      graph.remove(position);
      return graph.replace(place, std::move(*finished));
    }
  }
}

}  // namespace

void join_reductions(StepGraph& graph) {
  for (size_t position = 0; position < graph.primitives.size(); ++position) {
    if (const std::optional<MapReduce> guest = as_joinable(graph.primitives[position]))
      join_earlier_work(graph, position, *guest);
  }
  // Afterwards, as a reduction that has a finish takes nothing more.
  for (size_t position = 0; position < graph.primitives.size(); ++position) {
    if (graph.is_removed(position)) continue;
    const std::optional<MapReduce> map = as_joinable(graph.primitives[position]);
    if (map && !has_totals(*map)) finish_earlier_reduction(graph, position, *map);
  }
}

}  // namespace mezzo::capturing
