#include "mezzo/capture/passes/joining.h"
#include "mezzo/capture/passes/passes.h"

namespace mezzo::capturing {
namespace {

constexpr size_t kMostOutputs = 6, kFarthest = 16;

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

std::optional<prim::Map> merged(const prim::Map& first, const prim::Map& second) {
  const DType compute = first.formula.compute;
  Tensors outputs = first.outputs;
  outputs.insert(outputs.end(), second.outputs.begin(), second.outputs.end());
  if (second.formula.compute != compute || second.outputs[0].shape() != outputs[0].shape() ||
      outputs.size() > kMostOutputs)
    return std::nullopt;
  for (const Tensor& own : first.outputs) {
    for (const Tensor& other : second.outputs) {
      if (own.storage() == other.storage()) return std::nullopt;
    }
  }

  FormulaJoiner joiner(compute);
  std::vector<Expr> results =
      results_of(first.formula, [&](const Operand& operand) { return joiner.input(operand); });
  bool possible = true;
  const std::vector<Expr> later = results_of(second.formula, [&](const Operand& read) {
    for (size_t i = 0; read.tensor.defined() && i < first.outputs.size(); ++i) {
      if (read.tensor.storage() != outputs[i].storage()) continue;
      const std::optional<Expr> stored = as_stored(results[i], outputs[i].dtype(), compute);
      if (stored && read.is_tensor() && same_elements(read.tensor, outputs[i])) return *stored;
      possible = false;
    }
    return joiner.input(read);
  });
  results.insert(results.end(), later.begin(), later.end());
  std::optional<Formula> formula = possible ? joiner.finish(results) : std::nullopt;
  if (!formula) return std::nullopt;
  return prim::Map{std::move(*formula), std::move(outputs)};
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
            second != nullptr ? merged(*first, *second) : std::nullopt) {
      graph.remove(position);
      graph.replace(*next, std::move(*both));
    }
  }
}

}  // namespace mezzo::capturing
