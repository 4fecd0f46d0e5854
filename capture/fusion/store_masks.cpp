#include "mezzo/capture/graph/joining.h"
#include "mezzo/capture/graph/passes.h"
#include "mezzo/core/views.h"

namespace mezzo::capturing {
namespace {

/// A comparison of noise with one number, and the maps and reductions that make it.
struct Mask {
  Formula draw;
  /// Gives the shape and the order in memory.
  Tensor model;
  std::vector<size_t> users;
};

bool is_same_draw(const Formula& a, const Formula& b) {
  return a.program == b.program && a.compute == b.compute &&
         std::ranges::equal(a.operands, b.operands, same_operand);
}

/// The instruction as a formula of its own, if it is such a comparison.
std::optional<Formula> draw_at(const Formula& formula, int at) {
  const auto& code = formula.program->code();
  const auto& [opcode, arguments, constant] = code[at];
  if (opcode != Opcode::kLess && opcode != Opcode::kLessEqual) return std::nullopt;
  Operands operands;
  for (const int argument : {arguments[0], arguments[1]}) {
    if (code[argument].opcode != Opcode::kInput) return std::nullopt;
    operands.push_back(formula.operands[code[argument].arguments[0]]);
  }
  const auto is_number = [](const Operand& x) {
    return x.kind == Operand::Kind::kScalar || (x.is_tensor() && x.tensor.numel() == 1);
  };
  if (std::ranges::count(operands, Operand::Kind::kRandom, &Operand::kind) != 1 ||
      std::ranges::none_of(operands, is_number))
    return std::nullopt;
  const std::array comparison{Expr(opcode, {Expr::input(0), Expr::input(1)})};
  return Formula{&Program::compile(comparison), formula.compute, operands};
}

/// A large operand that the loop follows through memory in another order than row-major.
const Tensor* model_across_noise(const Primitive& primitive) {
  constexpr int64_t kLeastElements = 1 << 17;
  const auto* map = std::get_if<prim::Map>(&primitive);
  const Shape& shape =
      map != nullptr ? map->outputs[0].shape() : std::get<prim::Reduce>(primitive).shape;
  for (const Operand& operand : formula_of(primitive)->operands) {
    const Tensor& x = operand.tensor;
    if (!operand.is_tensor() || x.shape() != shape || x.numel() < kLeastElements ||
        x.layout().repeats_elements())
      continue;
    const Shape order = memory_order(x.layout());
    return order.back() != std::ranges::max(order) ? &x : nullptr;
  }
  return nullptr;
}

std::vector<Mask> find_masks(const StepGraph& graph) {
  std::vector<Mask> masks;
  for (size_t position = 0; position < graph.primitives.size(); ++position) {
    const Formula* formula = formula_of(graph.primitives[position]);
    for (int at = 0; formula != nullptr && at < std::ssize(formula->program->code()); ++at) {
      const std::optional<Formula> draw = draw_at(*formula, at);
      const Tensor* model = draw ? model_across_noise(graph.primitives[position]) : nullptr;
      if (model == nullptr) continue;
      auto known = std::ranges::find_if(masks, [&](const Mask& mask) {
        return is_same_draw(mask.draw, *draw) && mask.model.numel() == model->numel();
      });
      if (known == masks.end()) known = masks.insert(known, {*draw, *model});
      known->users.push_back(position);
    }
  }
  return masks;
}

/// Noise follows the row-major order, so a user with another shape reads the mask reshaped.
void read_mask(StepGraph& graph, size_t position, const Formula& draw, const Tensor& mask) {
  Primitive user = graph.primitives[position];
  auto* map = std::get_if<prim::Map>(&user);
  Formula& formula = map != nullptr ? map->formula : std::get<prim::Reduce>(user).formula;
  const auto seen = views::try_reshape(
      mask, map != nullptr ? map->outputs[0].shape() : std::get<prim::Reduce>(user).shape);
  if (!seen) return;
  Formula reading = rewritten(formula, [&](int at, const std::vector<Expr>& /*earlier*/) {
    const std::optional<Formula> found = draw_at(formula, at);
    return found && is_same_draw(*found, draw)
               ? std::optional(Expr::input(static_cast<int>(formula.operands.size())))
               : std::nullopt;
  });
  reading.operands.emplace_back(*seen);
  FormulaJoiner joiner(formula.compute);
  const auto compact =
      joiner.finish(results_of(reading, [&](const Operand& x) { return joiner.input(x); }));
  if (!compact) return;
  formula = *compact;
  graph.replace(position, std::move(user));
}

}  // namespace

void store_masks(StepGraph& graph) {
  for (const auto& [draw, model, users] : find_masks(graph)) {
    const auto lasts = [&](const Operand& x) {
      return !x.tensor.defined() || graph.lasts(x.tensor, users.front(), users.back());
    };
    if (users.size() < 2 || !std::ranges::all_of(draw.operands, lasts)) continue;
    const Tensor mask = graph.temporary(model.shape(), kBool, model.device())
                            .alias({model.shape(), strides_like(model.shape(), model.strides())});
    graph.insert_before(users.front(), prim::Map{draw, {mask}});
    for (const size_t user : users) read_mask(graph, user, draw, mask);
  }
}

}  // namespace mezzo::capturing
