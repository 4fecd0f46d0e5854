#include "mezzo/capture/fusion/map_reduces.h"
#include "mezzo/capture/graph/joining.h"
#include "mezzo/capture/graph/passes.h"
#include "mezzo/core/views.h"

namespace mezzo::capturing {
namespace {

/// A value that is broadcast is worked out again for every element, so it has to be this cheap. One
/// for each row is shared by the elements of a thread.
constexpr size_t kMostInstructionsToRepeat = 8, kMostInstructionsForARow = 32;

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

/// Whether `x` has one value for each row of a loop over `shape`.
bool is_by_row(const Tensor& x, const Shape& shape) {
  return !shape.empty() && shape.back() > 1 && x.shape() == shape.with(shape.size() - 1, 1);
}

std::optional<Formula> inlined(const prim::Map& producer, const Reader& reader) {
  if (reader.formula == nullptr) return std::nullopt;
  const Tensor& output = producer.outputs[0];
  if (reader.shape.numel() > output.numel() &&
      producer.formula.program->code().size() >
          (is_by_row(output, reader.shape) ? kMostInstructionsForARow : kMostInstructionsToRepeat))
    return std::nullopt;
  return reading_through(producer, *reader.formula, reader.shape);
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
  const auto reads_by_row = [&](size_t reader) {
    const auto* other = graph.as<prim::Map>(reader);
    return other != nullptr && is_by_row(map.outputs[0], other->outputs[0].shape());
  };
  return std::ranges::any_of(readers, reads_by_row) ||
         bytes_read <= bytes_touched(map.outputs[0]) ||
         (readers.size() == 1 && readers[0] - position <= kFarthest);
}

/// The map at `position` as one for each of the maps that make the parts of its operand `whole`.
std::vector<prim::Map> by_parts(const StepGraph& graph, size_t position, const Tensor& whole) {
  constexpr size_t kMostParts = 4;
  constexpr int64_t kLeastRun = 16;
  const std::vector<size_t>& makers = graph.writers(whole);
  if (makers.size() < 2 || makers.size() > kMostParts || !graph.is_whole_temporary(whole) ||
      graph.readers(whole).size() != 1 || makers.back() >= position ||
      position - makers[0] > kFarthest)
    return {};
  const prim::MapReduce reader = *as_joinable(graph.primitives[position]);
  const Layout loop = views::expand(whole, reader.reduce.shape).layout();
  std::vector<prim::Map> maps;
  Tensors parts;
  int64_t elements = 0;
  for (const size_t maker : makers) {
    const auto* map = graph.as<prim::Map>(maker);
    if (map == nullptr || map->outputs.size() != 1 || !graph.inputs_last_until(maker, position))
      return {};
    const Tensor& part = map->outputs[0];
    const Shape order = memory_order(part.layout());
    const auto clashes = [&](const Tensor& other) { return overlap(part, other); };
    const std::optional<prim::MapReduce> work = reshaped(reader, loop, part.layout());
    const auto formula =
        work ? reading_through(*map, work->reduce.formula, part.shape()) : std::nullopt;
    if (!formula || order.empty() || part.stride(order.back()) != 1 ||
        part.size(order.back()) < kLeastRun || std::ranges::any_of(parts, clashes))
      return {};
    maps.push_back({*formula, work->stored});
    parts.push_back(part);
    elements += part.numel();
  }
  return elements == loop.shape.numel() && elements == whole.numel() ? maps
                                                                     : std::vector<prim::Map>();
}

}  // namespace

void inline_parts(StepGraph& graph) {
  // The new maps are no readers or writers yet, so nothing may move past them.
  std::optional<size_t> last_split;
  for (size_t position = 0; position < graph.primitives.size(); ++position) {
    const auto* map = graph.as<prim::Map>(position);
    for (const Operand& read : map != nullptr ? map->formula.operands : Operands()) {
      const bool is_read =
          read.is_tensor() && broadcasts_to(read.tensor.shape(), map->outputs[0].shape());
      const std::vector<prim::Map> maps =
          is_read ? by_parts(graph, position, read.tensor) : std::vector<prim::Map>();
      if (maps.empty() || graph.writers(read.tensor)[0] <= last_split) continue;
      for (const size_t maker : std::vector(graph.writers(read.tensor))) graph.remove(maker);
      for (const prim::Map& part : maps) graph.insert_before(position, part);
      graph.remove(position);
      last_split = position;
      break;
    }
  }
}

void inline_maps(StepGraph& graph) {
  // In order, so that a map has taken in its own producers before it moves on: chains collapse.
  for (size_t position = 0; position < graph.primitives.size(); ++position) {
    const auto* map = std::get_if<prim::Map>(&graph.primitives[position]);
    if (map == nullptr || map->outputs.size() != 1 || !graph.maker_of(map->outputs[0])) continue;
    const std::vector<size_t> readers = graph.readers(graph.buffer_of(map->outputs[0]));
    if (readers.empty() || readers[0] <= position || !pays(graph, *map, position, readers) ||
        !graph.inputs_last_until(position, readers.back()))
      continue;

    std::vector<Primitive> fused;
    for (size_t reader : readers) {
      Primitive primitive = graph.primitives[reader];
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
