#include "mezzo/capture/graph/explanation.h"

#include "mezzo/core/block_pool.h"

namespace mezzo::capturing {
namespace {

constexpr size_t kMostListed = 12, kMostOutputsListed = 2;

std::string steps_of(const Formula& formula) {
  std::string text;
  size_t count = 0;
  for (const Program::Instruction& instruction : formula.program->code()) {
    if (arity(instruction.opcode) > 0 && ++count <= kMostListed)
      text += concat(' ', name_of(instruction.opcode));
  }
  return count == 0            ? " copy"
         : count > kMostListed ? concat(text, " and ", count - kMostListed, " more")
                               : text;
}

std::string arithmetic_of(const Primitive& primitive) {
  if (const auto* map = std::get_if<prim::Map>(&primitive)) return steps_of(map->formula);
  if (const auto* reduce = std::get_if<prim::Reduce>(&primitive)) return steps_of(reduce->formula);
  if (const auto* fused = std::get_if<prim::MapReduce>(&primitive))
    return steps_of(fused->reduce.formula);
  if (const auto* region = std::get_if<prim::Region>(&primitive)) {
    return (region->has_prologue() ? steps_of(region->prologue.formula) + ", and then" : "") +
           steps_of(region->epilogue);
  }
  if (const auto* indexed = std::get_if<prim::IndexedMap>(&primitive))
    return steps_of(indexed->map.formula);
  if (const auto* rows = std::get_if<prim::RowPasses>(&primitive))
    return steps_of(rows->map.formula);
  const auto* each = std::get_if<prim::MapEach>(&primitive);
  return each != nullptr && !each->maps.empty() ? steps_of(each->maps[0].formula) : "";
}

}  // namespace

std::string explain(const StepGraph& graph, size_t recorded_primitives, const MemoryPlan& plan,
                    const std::vector<int>& branches) {
  std::ostringstream out;
  out << graph.primitives.size() << " primitives, from " << recorded_primitives << " recorded\n"
      << plan.temporaries << " temporaries of " << format_bytes(plan.temporary_bytes)
      << " share an arena of " << format_bytes(plan.arena_bytes) << "; "
      << format_bytes(plan.kept_bytes) << " outlive the step\n";
  for (size_t position = 0; position < graph.primitives.size(); ++position) {
    const Primitive& primitive = graph.primitives[position];
    out << "  " << name_of(primitive) << ':' << arithmetic_of(primitive) << " ->";
    size_t outputs = 0;
    for (const Use& use : graph.uses(position)) {
      if (use.writes() && ++outputs <= kMostOutputsListed)
        out << ' ' << use.tensor.dtype() << use.tensor.shape();
    }
    if (outputs > kMostOutputsListed) out << " and " << outputs - kMostOutputsListed << " more";
    if (branches[position] != 0) out << ", on branch " << branches[position];
    out << '\n';
  }
  return out.str();
}

}  // namespace mezzo::capturing
