#include "mezzo/capture/graph/joining.h"
#include "mezzo/capture/graph/passes.h"

namespace mezzo::capturing {
namespace {

/// What `map` adds `term` to in place, if that is all that it does.
const Tensor* total_for(const Tensor& term, const prim::Map& map) {
  if (map.formula.program != &program_of([](Expr a, Expr b) { return a + b; })) return nullptr;
  const Operands& operands = map.formula.operands;
  const Tensor& total = map.outputs[0];
  const auto reads = [&](const Tensor& x) {
    return same_operand(operands[0], x) || same_operand(operands[1], x);
  };
  const bool fits = total.storage() != term.storage() && total.dtype() == term.dtype() &&
                    total.shape() == term.shape() && total.is_contiguous();
  return fits && reads(term) && reads(total) ? &total : nullptr;
}

/// The part that the primitive at `position` fills with zeros, if it does.
const Tensor* cleared_by(const StepGraph& graph, size_t position) {
  const auto* map = std::get_if<prim::Map>(&graph.primitives[position]);
  return map != nullptr && writes_zeros(*map) ? map->outputs.data() : nullptr;
}

/// The table must be cleared, scattered into, perhaps cleared in one part again, and then added.
void fold(StepGraph& graph, size_t position, prim::Scatter scatter) {
  const Tensor table = scatter.target;
  const std::vector<size_t> writers = graph.writers(graph.buffer_of(table)),
                            readers = graph.readers(graph.buffer_of(table));
  if (writers.size() < 2 || writers.size() > 3 || writers[1] != position || readers.size() != 2)
    return;
  const size_t sum = readers[1];
  const auto* map = std::get_if<prim::Map>(&graph.primitives[sum]);
  if (map == nullptr || sum <= writers.back() || sum - position > kFarthest) return;
  const Tensor *whole = cleared_by(graph, writers[0]), *found = total_for(table, *map),
               *part = writers.size() == 3 ? cleared_by(graph, writers[2]) : nullptr;
  if (whole == nullptr || !same_elements(*whole, table) || found == nullptr ||
      (writers.size() == 3 && (part == nullptr || part->dtype() != table.dtype())))
    return;
  const auto is_overwritten = [&](const Tensor& input) {
    const std::vector<size_t>& all = graph.writers(graph.buffer_of(input));
    return std::ranges::lower_bound(all, position) != std::ranges::upper_bound(all, sum);
  };
  if (is_overwritten(scatter.source) || is_overwritten(scatter.lookup.index)) return;

  const Tensor total = scatter.target = *found;
  if (part == nullptr) {
    graph.replace(sum, scatter);
  } else {
    // Such as the row of an embedding's padding, which must stay as it was.
    const Tensor spared = total.alias(
        {part->shape(), part->strides(), total.layout().offset + part->layout().offset});
    const Tensor saved = graph.temporary(spared.shape(), spared.dtype(), spared.device());
    graph.insert_before(sum, prim::Map{value_of(spared), {saved}});
    graph.insert_before(sum, scatter);
    graph.replace(sum, prim::Map{value_of(saved), {spared}});
  }
  for (const size_t writer : writers) graph.remove(writer);
}

}  // namespace

void fold_into_scatters(StepGraph& graph) {
  for (size_t position = 0; position < graph.primitives.size(); ++position) {
    const auto* scatter = std::get_if<prim::Scatter>(&graph.primitives[position]);
    // Many small entries for each element would be rounded away, one by one, beside a large total.
    if (scatter != nullptr && !graph.is_removed(position) && scatter->accumulate &&
        scatter->lookup.index.numel() <= scatter->target.numel() &&
        scatter->target.is_contiguous() && graph.is_whole_temporary(scatter->target))
      fold(graph, position, *scatter);
  }
}

}  // namespace mezzo::capturing
