#include "mezzo/capture/canonicalize/score_flow.h"

namespace mezzo::capturing {
namespace {

bool fills_with_zeros(const StepGraph& graph, size_t position) {
  const auto* fill = graph.as<prim::Map>(position);
  return fill != nullptr && writes_zeros(*fill);
}

/// The one primitive that writes a temporary, besides zeros in the margins that pad a copy.
std::optional<size_t> writer_inside_margins(const StepGraph& graph, const Tensor& x) {
  const std::vector<size_t>& writers = graph.writers(x);
  const auto is_margin = [&](size_t writer) { return fills_with_zeros(graph, writer); };
  const bool fits = !writers.empty() && !graph.is_kept(x) &&
                    std::all_of(writers.begin(), writers.end() - 1, is_margin);
  return fits ? std::optional(writers.back()) : std::nullopt;
}

bool is_number(const Operand& x) { return x.kind == Operand::Kind::kScalar; }

/// Follows one op, whose operand `own` is what `affine` describes. False if it is not affine.
bool apply_op(Affine& affine, const Formula& op, const Operand& own) {
  const auto is_own = [&](const Operand& x) { return same_operand(x, own); };
  const auto scale_by = [&](double factor) {
    affine.scale *= factor;
    if (affine.fill) *affine.fill *= factor;
    return factor > 0;
  };
  // Either way round.
  const auto other_in = [&](const auto& function) -> std::optional<Operand> {
    const std::optional<Operands> x = arguments_in(op, program_of(function));
    if (!x || is_own((*x)[0]) == is_own((*x)[1])) return {};
    return (*x)[is_own((*x)[0]) ? 1 : 0];
  };
  if (op.program == &Program::identity()) return true;
  if (const auto factor = other_in([](Expr a, Expr b) { return a * b; }))
    return is_number(*factor) && scale_by(factor->scalar.to<double>());
  if (const auto x = arguments_in(op, program_of([](Expr a, Expr b) { return a / b; })))
    return is_number((*x)[1]) && scale_by(1 / (*x)[1].scalar.to<double>());
  if (const auto x = arguments_in(op, program_of([](Expr a, Expr b) { return a - b; })))
    return affine.adds = !is_own((*x)[1]);
  if (const auto term = other_in(kAddition)) {
    affine.adds |= !is_number(*term) || term->scalar.to<double>() != 0;
    return true;
  }
  if (const auto x =
          arguments_in(op, program_of([](Expr c, Expr a, Expr b) { return where(c, a, b); }))) {
    const Operand& fill = (*x)[is_own((*x)[1]) ? 2 : 1];
    if (!is_number(fill) || !(*x)[0].is_tensor() || is_own((*x)[0])) return false;
    affine.gates.push_back((*x)[0].tensor);
    affine.fill =
        std::max(fill.scalar.to<double>(), affine.fill.value_or(fill.scalar.to<double>()));
    return true;
  }
  const auto dropout = [](Expr x, Expr noise, Expr rate, Expr factor) {
    return x * where(noise >= rate, factor, 0);
  };
  const std::optional<Operands> x = arguments_in(op, program_of(dropout));
  if (!x || !affine.dropout.empty() || (*x)[1].kind != Operand::Kind::kRandom) return false;
  affine.dropout.assign(x->begin() + 1, x->end());
  return is_number((*x)[2]) && is_number((*x)[3]);
}

}  // namespace

std::optional<Flow> Flow::from(const StepGraph& graph, const Tensor& result) {
  constexpr size_t kMostMaps = 64;
  Flow flow;
  for (Tensors open{result}; !open.empty();) {
    const Tensor x = open.back();
    open.pop_back();
    if (!writer_inside_margins(graph, x) || flow.maps.size() > kMostMaps) return {};
    flow.buffers.insert(graph.buffer_of(x));
    for (const size_t reader : graph.readers(x)) {
      const auto* map = graph.as<prim::Map>(reader);
      if (map == nullptr) flow.ends.insert(reader);
      if (map != nullptr && flow.maps.insert(reader).second)
        open.insert(open.end(), map->outputs.begin(), map->outputs.end());
    }
  }
  return flow;
}

std::optional<Affine> Affine::of(const StepGraph& graph, const Flow& flow, const Tensor& view,
                                 FormulaJoiner& joiner) {
  const auto flows = [&](const Operand& x) {
    return x.is_tensor() && flow.buffers.contains(graph.buffer_of(x.tensor));
  };
  if (!flows(view)) return {};
  const size_t writer = graph.writers(view).back();
  if (!flow.maps.contains(writer)) return Affine{view};
  const prim::Map& map = *graph.as<prim::Map>(writer);
  Formula op = map.formula;
  for (Operand& operand : op.operands) {
    const std::optional<Operand> seen =
        seen_through(operand, map.outputs[0].layout(), view.layout());
    if (!seen) return {};
    // The gradient of a write in place leaves zeros to be added.
    const auto maker = seen->is_tensor() ? graph.maker_of(operand.tensor) : std::nullopt;
    operand = maker && fills_with_zeros(graph, *maker) ? Operand(0) : *seen;
  }
  const auto own = std::ranges::find_if(op.operands, flows);
  if (map.outputs.size() != 1 || op.compute != kFloat32 || !is_floating(view.dtype()) ||
      std::ranges::count_if(op.operands, flows) != 1 || own->tensor.shape() != view.shape())
    return {};
  std::optional<Affine> affine = of(graph, flow, own->tensor, joiner);
  if (!affine || !apply_op(*affine, op, *own)) return {};
  if (affine->adds && is_half(view.dtype()))
    affine->swamping = std::max(affine->swamping, view.dtype() == kFloat16 ? -0x1p14 : -0x1p11);
  const Expr exact = results_of(
      op, [&](const Operand& x) { return flows(x) ? affine->offset : joiner.input(x); })[0];
  // A fill that overflows 16 bits has become an infinity.
  affine->offset = affine->adds ? exact : as_stored(exact, view.dtype(), kFloat32).value_or(exact);
  return affine;
}

std::pair<Tensor, Tensor> behind_copies(const StepGraph& graph, const Tensor& view,
                                        size_t position) {
  const std::optional<size_t> writer = writer_inside_margins(graph, view);
  const auto* map = writer ? graph.as<prim::Map>(*writer) : nullptr;
  const Tensor* source = map != nullptr ? copied_by(*map) : nullptr;
  const std::optional<Tensor> original =
      source != nullptr && graph.lasts(*source, *writer, position)
          ? relocated(view, map->outputs[0], *source)
          : std::nullopt;
  if (!original) return {view, view};
  const auto [best, first] = behind_copies(graph, *original, position);
  return {best.stride(-1) == 1 || view.stride(-1) != 1 ? best : view, first};
}

}  // namespace mezzo::capturing
