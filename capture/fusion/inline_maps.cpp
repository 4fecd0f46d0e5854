#include "mezzo/capture/graph/joining.h"
#include "mezzo/capture/graph/passes.h"

namespace mezzo::capturing {
namespace {

/// Inlining keeps a map's inputs alive. Over this few primitives that costs no memory to speak of.
constexpr size_t kNearby = 16;
/// A value that is broadcast is worked out again for every element, so it has to be this cheap.
constexpr size_t kMostInstructionsToRepeat = 8;

struct Reader {
  Formula* formula = nullptr;
  Shape shape;
};

Reader as_reader(Primitive& primitive) {
  if (auto* map = std::get_if<prim::Map>(&primitive))
    return {&map->formula, map->outputs[0].shape()};
  if (auto* reduce = std::get_if<prim::Reduce>(&primitive))
    return {&reduce->formula, reduce->shape};
  return {};
}

/// The operand that gives, in a loop over `shape`, what `operand` gave for the elements of `output`
/// that `view` picks.
std::optional<Operand> seen_through(const Operand& operand, const Tensor& output,
                                    const Tensor& view, const Shape& shape) {
  const bool same = view.layout() == output.layout();
  if (operand.kind == Operand::Kind::kScalar) return operand;
  if (operand.kind == Operand::Kind::kCoordinate)
    return same && shape == view.shape() ? std::optional(operand) : std::nullopt;
  if (operand.kind == Operand::Kind::kRandom) {
    const bool same_order =
        same || (output.is_contiguous() && view.is_contiguous() && view.numel() == output.numel());
    return same_order && shape == view.shape() ? std::optional(operand) : std::nullopt;
  }
  const Tensor& input = operand.tensor;
  if (same) return operand;
  if (input.numel() == 1) return input.alias({{}, {}, input.layout().offset});
  // An input that lies in memory as the output does can be viewed in the same way.
  if (input.shape() != output.shape() || input.strides() != output.strides()) return std::nullopt;
  return input.alias({view.shape(), view.strides(), view.layout().offset + input.layout().offset});
}

std::optional<Formula> inlined(const prim::Map& producer, const Reader& reader) {
  const Tensor& output = producer.outputs[0];
  const Formula& inner = producer.formula;
  if (reader.formula == nullptr || reader.formula->compute != inner.compute) return std::nullopt;
  if (reader.shape.numel() > output.numel() &&
      inner.program->code().size() > kMostInstructionsToRepeat)
    return std::nullopt;

  FormulaJoiner joiner(inner.compute);
  bool possible = true;
  const std::vector<Expr> results = results_of(*reader.formula, [&](const Operand& read) {
    if (!read.tensor.defined() || read.tensor.storage() != output.storage())
      return joiner.input(read);
    possible &= read.is_tensor() && read.tensor.dtype() == output.dtype();
    const Expr value = results_of(inner, [&](const Operand& operand) {
      const std::optional<Operand> moved = seen_through(operand, output, read.tensor, reader.shape);
      possible &= moved.has_value();
      return joiner.input(moved.value_or(Operand()));
    })[0];
    const std::optional<Expr> stored = as_stored(value, output.dtype(), inner.compute);
    possible &= stored.has_value();
    return stored.value_or(value);
  });
  return possible ? joiner.finish(results) : std::nullopt;
}

/// A loss takes rows at any distance, so it needs no copy that only drops their padding.
bool reads_past_copy(prim::CrossEntropy& loss, const prim::Map& map) {
  const Tensor* source = copied_by(map);
  if (source == nullptr || !same_elements(loss.logits, map.outputs[0]) ||
      source->shape() != loss.logits.shape() || source->stride(1) != 1)
    return false;
  loss.logits = *source;
  return true;
}

/// Whether the map fills a temporary that nothing else writes.
bool makes_a_temporary(const StepGraph& graph, const prim::Map& map) {
  if (map.outputs.size() != 1) return false;
  const Tensor& output = map.outputs[0];
  return graph.is_whole_temporary(output) && graph.writers(graph.buffer_of(output)).size() == 1;
}

bool pays(const StepGraph& graph, const prim::Map& map, size_t position,
          const std::vector<size_t>& readers) {
  const auto is_read_anyway = [&](const Tensor& x) {
    const std::vector<size_t>& own = graph.readers(graph.buffer_of(x));
    return std::ranges::all_of(
        readers, [&](size_t reader) { return std::ranges::binary_search(own, reader); });
  };
  int64_t bytes_read = 0;
  for (const Operand& operand : map.formula.operands) {
    // Biases and scales stay in the cache.
    if (operand.is_tensor() && operand.tensor.numel() == map.outputs[0].numel() &&
        !is_read_anyway(operand.tensor))
      bytes_read += bytes_touched(operand.tensor);
  }
  return bytes_read <= bytes_touched(map.outputs[0]) ||
         (readers.size() == 1 && readers[0] - position <= kNearby);
}

}  // namespace

void inline_maps(StepGraph& graph) {
  // In order, so that a map has taken in its own producers before it moves on: chains collapse.
  for (size_t position = 0; position < graph.primitives.size(); ++position) {
    const auto* map = std::get_if<prim::Map>(&graph.primitives[position]);
    if (map == nullptr || !makes_a_temporary(graph, *map)) continue;
    const std::vector<size_t> readers = graph.readers(graph.buffer_of(map->outputs[0]));
    if (readers.empty() || readers[0] <= position || !pays(graph, *map, position, readers) ||
        !graph.inputs_last_until(position, readers.back()))
      continue;

    std::vector<Primitive> fused;
    for (size_t reader : readers) {
      Primitive primitive = graph.primitives[reader];
      if (auto* loss = std::get_if<prim::CrossEntropy>(&primitive)) {
        if (!reads_past_copy(*loss, *map)) break;
        fused.push_back(std::move(primitive));
        continue;
      }
      const Reader parts = as_reader(primitive);
      std::optional<Formula> formula = inlined(*map, parts);
      if (!formula) break;
      *parts.formula = std::move(*formula);
      fused.push_back(std::move(primitive));
    }
    if (fused.size() < readers.size()) continue;
    for (size_t i = 0; i < readers.size(); ++i) graph.replace(readers[i], std::move(fused[i]));
    graph.remove(position);
  }
}

}  // namespace mezzo::capturing
