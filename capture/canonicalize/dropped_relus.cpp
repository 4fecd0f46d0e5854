#include "mezzo/capture/graph/joining.h"
#include "mezzo/capture/graph/passes.h"

namespace mezzo::capturing {
namespace {

/// The input, the noise, the rate and the factor, if `position` is a dropout or its gradient.
std::optional<Operands> dropout_at(const StepGraph& graph, size_t position) {
  const auto dropout = [](Expr x, Expr noise, Expr rate, Expr factor) {
    return x * where(noise >= rate, factor, 0);
  };
  const auto* map = graph.as<prim::Map>(position);
  std::optional<Operands> x = map != nullptr && map->outputs.size() == 1
                                  ? arguments_in(map->formula, program_of(dropout))
                                  : std::nullopt;
  const bool fits = x && (*x)[0].is_tensor() && (*x)[1].kind == Operand::Kind::kRandom &&
                    (*x)[3].kind == Operand::Kind::kScalar && (*x)[3].scalar.to<double>() >= 1 &&
                    (*x)[0].tensor.dtype() == map->outputs[0].dtype() &&
                    (*x)[0].tensor.shape() == map->outputs[0].shape();
  return fits ? x : std::nullopt;
}

}  // namespace

void read_dropped_relus(StepGraph& graph) {
  const auto rectified = [](Expr y, Expr g) { return where(y <= 0, 0, g); };
  for (size_t position = 0; position < graph.primitives.size(); ++position) {
    const auto* map = graph.as<prim::Map>(position);
    const auto x =
        map != nullptr ? arguments_in(map->formula, program_of(rectified)) : std::nullopt;
    if (!x || !(*x)[0].is_tensor() || !(*x)[1].is_tensor()) continue;
    const Tensor &y = (*x)[0].tensor, &gradient = (*x)[1].tensor;
    const std::optional<size_t> maker = graph.maker_of(gradient);
    const std::optional<Operands> backward = maker ? dropout_at(graph, *maker) : std::nullopt;
    if (!backward || !same_places(graph.as<prim::Map>(*maker)->outputs[0], gradient) ||
        gradient.shape() != y.shape() || map->outputs[0].dtype() != gradient.dtype() ||
        !graph.inputs_last_until(*maker, position))
      continue;
    for (const size_t reader : graph.readers(y)) {
      const std::optional<Operands> forward = dropout_at(graph, reader);
      if (!forward || reader > *maker || !same_places((*forward)[0].tensor, y) ||
          !std::equal(forward->begin() + 1, forward->end(), backward->begin() + 1, same_operand))
        continue;
      const Tensor dropped = graph.as<prim::Map>(reader)->outputs[0];
      if (graph.maker_of(dropped) != reader || !graph.inputs_last_until(reader, position)) continue;
      const auto slope = [](Expr kept, Expr g, Expr factor) {
        return where(kept <= 0, 0, g * factor);
      };
      graph.replace(position, prim::Map{formula(slope, dropped, (*backward)[0], (*backward)[3]),
                                        map->outputs});
      if (graph.readers(gradient).empty()) graph.remove(*maker);
      break;
    }
  }
}

}  // namespace mezzo::capturing
