#include "mezzo/capture/graph/joining.h"
#include "mezzo/capture/graph/passes.h"

namespace mezzo::capturing {
namespace {

/// A list of maps that only `unless` can stop.
const prim::MapEach* plain_list(const StepGraph& graph, size_t position) {
  const auto* each = std::get_if<prim::MapEach>(&graph.primitives[position]);
  const bool is_plain = each != nullptr && !each->maps.empty() && !each->total.defined() &&
                        !each->first_unless.defined();
  return is_plain ? each : nullptr;
}

/// `map`, with the old value of its one output as its result while `unless` is not zero.
std::optional<prim::Map> guarded(const prim::Map& map, const Tensor& unless) {
  if (map.outputs.size() != 1) return std::nullopt;
  FormulaJoiner joiner(map.formula.compute);
  const Expr fresh =
      results_of(map.formula, [&](const Operand& operand) { return joiner.input(operand); })[0];
  const Expr old = joiner.input(map.outputs[0]);
  std::optional<Formula> formula =
      joiner.finish(std::array{where(joiner.input(unless) != 0, old, fresh)});
  return formula ? std::optional(prim::Map{std::move(*formula), map.outputs}) : std::nullopt;
}

/// The maps of a list, by the memory that they read.
class Readers {
 public:
  explicit Readers(const prim::MapEach& each) {
    for (size_t i = 0; i < each.maps.size(); ++i) {
      for (const Operand& operand : each.maps[i].formula.operands) {
        if (operand.tensor.defined())
          reads_[operand.tensor.storage().get()].emplace_back(i, operand.tensor);
      }
    }
  }

  std::optional<size_t> sole_reader_of(const Tensor& x) {
    std::optional<size_t> found;
    for (const auto& [index, read] : reads_[x.storage().get()]) {
      if (!overlap(read, x)) continue;
      if (found.value_or(index) != index) return std::nullopt;
      found = index;
    }
    return found;
  }

 private:
  std::map<const Storage*, std::vector<std::pair<size_t, Tensor>>> reads_;
};

/// One list for both, if each map of `update` reads the output of just one of `scaling`. Those
/// outputs are written only if they `are_wanted`.
std::optional<prim::MapEach> paired(const prim::MapEach& scaling, prim::MapEach update,
                                    bool are_wanted) {
  if (scaling.maps.size() != update.maps.size()) return std::nullopt;
  Readers readers(update);
  std::vector<bool> is_taken(update.maps.size());
  for (const prim::Map& map : scaling.maps) {
    const std::optional<prim::Map> first = guarded(map, scaling.unless);
    const std::optional<size_t> index =
        first ? readers.sole_reader_of(first->outputs[0]) : std::nullopt;
    if (!first || !index || is_taken[*index]) return std::nullopt;
    prim::Map& second = update.maps[*index];
    if (are_wanted) {
      std::optional<prim::Map> both = joined(*first, second);
      if (!both) return std::nullopt;
      second = std::move(*both);
    } else {
      std::optional<Formula> both =
          reads_in_step(second.formula, first->outputs)
              ? reading_through(*first, second.formula, second.outputs[0].shape())
              : std::nullopt;
      if (!both) return std::nullopt;
      second.formula = std::move(*both);
    }
    is_taken[*index] = true;
  }
  if (are_wanted) update.first_unless = scaling.unless;
  return update;
}

}  // namespace

void fold_into_updates(StepGraph& graph) {
  for (size_t position = 0; position < graph.primitives.size(); ++position) {
    const prim::MapEach* scaling = plain_list(graph, position);
    if (scaling == nullptr || !scaling->unless.defined() || scaling->maps[0].outputs.empty())
      continue;
    const std::vector<size_t>& readers =
        graph.readers(graph.buffer_of(scaling->maps[0].outputs[0]));
    const auto next = std::ranges::upper_bound(readers, position);
    if (next == readers.end()) continue;
    const size_t reader = *next;
    const prim::MapEach* update = plain_list(graph, reader);
    if (update == nullptr || !graph.can_join(position, reader)) continue;
    bool are_wanted = false, writes_flag = false;
    for (const Use& use : graph.uses(position)) {
      if (!use.writes()) continue;
      are_wanted |= graph.buffers[use.buffer].kept || graph.readers(use.buffer).back() > reader;
      writes_flag |= update->unless.defined() && overlap(update->unless, use.tensor);
    }
    if (writes_flag) continue;
    if (std::optional<prim::MapEach> both = paired(*scaling, *update, are_wanted)) {
      graph.remove(position);
      graph.replace(reader, std::move(*both));
    }
  }
}

}  // namespace mezzo::capturing
