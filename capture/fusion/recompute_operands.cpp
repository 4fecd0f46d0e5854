#include "mezzo/capture/graph/joining.h"
#include "mezzo/capture/graph/passes.h"

namespace mezzo::capturing {
namespace {

/// About as many as a GPU does in the time that it takes to load an element.
constexpr size_t kMostRecomputedInstructions = 16;

bool reads(const Formula* formula, const Tensor& x) {
  return formula != nullptr && std::ranges::any_of(formula->operands, [&](const Operand& operand) {
           return operand.is_tensor() && same_elements(operand.tensor, x);
         });
}

/// Whether the map at `position` reads `x`, or else everything that reads its result does.
bool is_at_hand(const StepGraph& graph, size_t position, const Tensor& x) {
  const auto& map = std::get<prim::Map>(graph.primitives[position]);
  if (reads(&map.formula, x)) return true;
  if (map.outputs.size() != 1 || !graph.is_whole_temporary(map.outputs[0])) return false;
  return std::ranges::all_of(graph.readers(graph.buffer_of(map.outputs[0])), [&](size_t reader) {
    return reads(formula_of(graph.primitives[reader]), x);
  });
}

/// The cheap map that made `read`, if the map at `position` has all its large operands at hand.
const prim::Map* cheaper_source(const StepGraph& graph, size_t position, const Operand& read) {
  const auto& reader = std::get<prim::Map>(graph.primitives[position]);
  if (!read.is_tensor() || read.tensor.shape() != reader.outputs[0].shape()) return nullptr;
  const std::vector<size_t>& writers = graph.writers(graph.buffer_of(read.tensor));
  if (writers.size() != 1 || writers[0] >= position) return nullptr;
  const auto* source = std::get_if<prim::Map>(&graph.primitives[writers[0]]);
  if (source == nullptr || source->outputs.size() != 1 ||
      !same_elements(source->outputs[0], read.tensor) ||
      source->formula.compute != reader.formula.compute ||
      source->formula.program->code().size() > kMostRecomputedInstructions ||
      !as_stored(0, read.tensor.dtype(), reader.formula.compute) ||
      !graph.inputs_last_until(writers[0], position))
    return nullptr;
  const auto is_free = [&](const Operand& operand) {
    if (!operand.is_tensor()) return operand.kind == Operand::Kind::kScalar;
    return operand.tensor.numel() < read.tensor.numel() ||
           is_at_hand(graph, position, operand.tensor);
  };
  return std::ranges::all_of(source->formula.operands, is_free) ? source : nullptr;
}

}  // namespace

void recompute_operands(StepGraph& graph) {
  for (size_t position = 0; position < graph.primitives.size(); ++position) {
    const auto* map = std::get_if<prim::Map>(&graph.primitives[position]);
    const auto has_source = [&](const Operand& read) {
      return cheaper_source(graph, position, read) != nullptr;
    };
    if (map == nullptr || std::ranges::none_of(map->formula.operands, has_source)) continue;
    const DType compute = map->formula.compute;
    FormulaJoiner joiner(compute);
    const auto input = [&](const Operand& operand) { return joiner.input(operand); };
    const std::vector<Expr> results = results_of(map->formula, [&](const Operand& read) {
      const prim::Map* source = cheaper_source(graph, position, read);
      if (source == nullptr) return input(read);
      return as_stored(results_of(source->formula, input)[0], read.tensor.dtype(), compute).value();
    });
    if (std::optional<Formula> formula = joiner.finish(results))
      graph.replace(position, prim::Map{std::move(*formula), map->outputs});
  }
}

}  // namespace mezzo::capturing
