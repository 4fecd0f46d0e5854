#include "mezzo/capture/graph/joining.h"
#include "mezzo/capture/graph/passes.h"

namespace mezzo::capturing {
namespace {

/// Each lookup keeps more registers busy, and each operand is a kernel argument.
constexpr size_t kMostLookups = 4, kMostIndexedOperands = 24;

/// A plain map comes with no lookups.
std::optional<prim::IndexedMap> as_indexed_map(const Primitive& primitive) {
  if (const auto* map = std::get_if<prim::Map>(&primitive)) return prim::IndexedMap{*map};
  if (const auto* fused = std::get_if<prim::IndexedMap>(&primitive)) return *fused;
  if (const auto* gather = std::get_if<prim::Gather>(&primitive))
    return prim::IndexedMap::of(*gather);
  const auto* scatter = std::get_if<prim::Scatter>(&primitive);
  if (scatter == nullptr || (scatter->accumulate && is_half(scatter->target.dtype()))) return {};
  return prim::IndexedMap::of(*scatter);
}

size_t lookups_in(const prim::IndexedMap& work) {
  return work.gathers.size() + (work.scatter ? 1 : 0);
}

const Shape& looped_shape(const prim::IndexedMap& work) {
  return lookups_in(work) > 0 ? work.shape() : work.map.outputs[0].shape();
}

/// `reader`, working out for itself what it reads of the producer's one output.
std::optional<prim::IndexedMap> with_producer(prim::IndexedMap reader,
                                              const prim::IndexedMap& producer) {
  const Tensor& between = producer.map.outputs[0];
  const Formula& inner = producer.map.formula;
  Formula& outer = reader.map.formula;
  const size_t own = outer.operands.size(), lookups = lookups_in(reader) + lookups_in(producer);
  if (producer.scatter || producer.map.outputs.size() != 1 || lookups == 0 ||
      lookups > kMostLookups || own + inner.operands.size() > kMostIndexedOperands ||
      looped_shape(reader) != between.shape())
    return {};

  const Expr computed = substitute(
      *inner.program, [&](int operand) { return Expr::input(static_cast<int>(own) + operand); })[0];
  // What is only moved can be loaded in any type.
  const bool only_moves = inner.program == &Program::identity() && inner.operands[0].is_tensor() &&
                          inner.operands[0].tensor.dtype() == between.dtype();
  if (!only_moves && inner.compute != outer.compute) return {};
  const std::optional<Expr> value =
      only_moves ? computed : as_stored(computed, between.dtype(), inner.compute);
  if (!value) return {};

  std::vector<bool> replaced(own);
  for (size_t i = 0; i < own; ++i) {
    const Operand& operand = outer.operands[i];
    replaced[i] = operand.is_tensor() && same_elements(operand.tensor, between) &&
                  std::ranges::count(reader.gathers, i, &prim::IndexedMap::Source::operand) == 0;
    if (replaced[i]) outer.operands[i] = {};
  }
  outer.program = &Program::compile(
      substitute(*outer.program, [&](int i) { return replaced[i] ? *value : Expr::input(i); }));
  outer.operands.insert(outer.operands.end(), inner.operands.begin(), inner.operands.end());
  for (const auto& [operand, lookup] : producer.gathers)
    reader.gathers.push_back({own + operand, lookup});

  Primitive whole = reader;
  bool reads_otherwise = false;
  for_each_tensor(whole, [&](Tensor& x, Fields::Access /*access*/) {
    reads_otherwise |= x.storage() == between.storage();
  });
  return reads_otherwise ? std::nullopt : std::optional(std::move(reader));
}

/// False once the work at `position` has no more producers that it can take in.
bool take_a_producer(StepGraph& graph, size_t position) {
  const std::optional<prim::IndexedMap> reader = as_indexed_map(graph.primitives[position]);
  if (!reader) return false;
  for (const Operand& operand : reader->map.formula.operands) {
    if (!operand.is_tensor() || !graph.is_whole_temporary(operand.tensor)) continue;
    const size_t buffer = graph.buffer_of(operand.tensor);
    if (graph.writers(buffer).size() != 1 || graph.readers(buffer).size() != 1) continue;
    const size_t source = graph.writers(buffer)[0];
    if (source >= position || position - source > kFarthest) continue;
    const std::optional<prim::IndexedMap> producer = as_indexed_map(graph.primitives[source]);
    std::optional<prim::IndexedMap> fused =
        producer ? with_producer(*reader, *producer) : std::nullopt;
    if (!fused || !graph.inputs_last_until(source, position)) continue;
    graph.replace(position, std::move(*fused));
    graph.remove(source);
    return true;
  }
  return false;
}

}  // namespace

void fuse_lookups(StepGraph& graph) {
  for (size_t position = 0; position < graph.primitives.size(); ++position) {
    while (take_a_producer(graph, position)) {
    }
  }
}

}  // namespace mezzo::capturing
