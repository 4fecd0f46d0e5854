#include <cmath>
#include <numbers>

#include "mezzo/capture/graph/joining.h"
#include "mezzo/capture/graph/passes.h"

namespace mezzo::capturing {
namespace {

constexpr double kDensityAtZero = std::numbers::inv_sqrtpi / std::numbers::sqrt2;

/// What an instruction gives without roundings; NaN unless it is one of a few smooth functions.
double exact_value(Opcode opcode, double a, double b) {
  // clang-format off
  switch (opcode) {
    case Opcode::kAsFloat16: case Opcode::kAsBFloat16: return a;
    case Opcode::kNeg: return -a;
    case Opcode::kExp: return std::exp(a);
    case Opcode::kErf: return std::erf(a);
    case Opcode::kAdd: return a + b;
    case Opcode::kSub: return a - b;
    case Opcode::kMul: return a * b;
    case Opcode::kDiv: return a / b;
    default: return std::nan("");
  }
  // clang-format on
}

/// Instruction `at` of `formula`, where operands `x` and `grad` have these values. Any other tensor
/// makes it NaN.
double probe(const Formula& formula, int at, std::pair<int, double> x,
             std::pair<int, double> grad) {
  std::vector<double> values;
  for (const auto& [opcode, arguments, constant] :
       std::span(formula.program->code()).first(at + 1)) {
    double value = constant;
    if (opcode == Opcode::kInput) {
      const Operand& operand = formula.operands[arguments[0]];
      value = operand.kind == Operand::Kind::kScalar ? operand.scalar.to<double>() : std::nan("");
      for (const auto& [slot, given] : {x, grad}) value = slot == arguments[0] ? given : value;
    } else if (opcode != Opcode::kConstant) {
      value = exact_value(opcode, values[arguments[0]], values[arguments[1]]);
    }
    values.push_back(value);
  }
  return values.back();
}

/// Smooth functions of so few steps that agree at these points are the same. So every way of
/// writing a GELU is found, even one whose square root of 2 has only six digits. With `grad`, its
/// gradient.
bool is_gelu(const Formula& formula, int at, int x, std::optional<int> grad) {
  return std::ranges::all_of(
      std::array{-9.1, -2.3, -1.1, -0.37, 0.013, 0.59, 1.7, 3.1, 40.9}, [&](double v) {
        const double share = std::erfc(-v / std::numbers::sqrt2) / 2, g = 1.3 + std::sin(7 * v) * 2;
        const double wanted =
            grad ? g * (share + v * kDensityAtZero * std::exp(-v * v / 2)) : v * share;
        return std::abs(probe(formula, at, {x, v}, {grad.value_or(-1), g}) - wanted) < 1e-5;
      });
}

std::optional<Expr> as_gelu(const Formula& formula, int at) {
  for (int x = 0; x < std::ssize(formula.operands); ++x) {
    const Operand& input = formula.operands[x];
    if (!input.is_tensor() || !is_half(input.tensor.dtype())) continue;
    const Expr v = Expr::input(x);
    if (is_gelu(formula, at, x, {})) return v * normal_cdf(v);
    for (int grad = 0; grad < std::ssize(formula.operands); ++grad) {
      if (grad != x && formula.operands[grad].is_tensor() && is_gelu(formula, at, x, grad))
        return Expr::input(grad) * (normal_cdf(v) + v * kDensityAtZero * exp(-0.5 * v * v));
    }
  }
  return std::nullopt;
}

}  // namespace

void recognize_gelus(StepGraph& graph) {
  for (size_t position = 0; position < graph.primitives.size(); ++position) {
    const auto* map = graph.as<prim::Map>(position);
    if (map == nullptr || map->formula.compute != kFloat32 ||
        std::ranges::count(map->formula.program->code(), Opcode::kErf,
                           &Program::Instruction::opcode) == 0)
      continue;
    // A rounding keeps its place, as the result may be stored in a wider dtype.
    const Formula fused =
        rewritten(map->formula, [&](int at, const std::vector<Expr>& /*earlier*/) {
          return arity(map->formula.program->code()[at].opcode) == 2 ? as_gelu(map->formula, at)
                                                                     : std::nullopt;
        });
    if (fused.program != map->formula.program)
      graph.replace(position, prim::Map{fused, map->outputs});
  }
}

}  // namespace mezzo::capturing
