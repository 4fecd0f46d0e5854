#include "mezzo/core/derivative.h"

#include <limits>
#include <map>
#include <mutex>
#include <numbers>
#include <optional>
#include <tuple>

namespace mezzo {
namespace {

/// Unset where it is zero whatever the operands are.
using Slope = std::optional<Expr>;

/// Gives 0 for an infinite divisor, even where the dividend has overflowed with it, as in the tail
/// of a sigmoid.
Expr over(const Expr& a, const Expr& b) {
  return where(abs(b) == std::numeric_limits<double>::infinity(), 0, a / b);
}

/// The slope of `y`, a function of `x` alone, from the slope `d` of `x`.
Slope unary_slope(Opcode opcode, const Expr& x, const Expr& y, const Expr& d) {
  using std::numbers::inv_sqrtpi;
  switch (opcode) {
      // clang-format off
    case Opcode::kNeg: return -d;
    case Opcode::kAbs: return d * sign(x);
    case Opcode::kExp: return d * y;
    case Opcode::kExpm1: return d * (y + 1);
    case Opcode::kLog: return over(d, x);
    case Opcode::kLog1p: return over(d, 1 + x);
    case Opcode::kLog2: return over(d, x * std::numbers::ln2);
    case Opcode::kLog10: return over(d, x * std::numbers::ln10);
    case Opcode::kSqrt: return d / (2 * y);
    case Opcode::kSin: return d * cos(x);
    case Opcode::kCos: return -d * sin(x);
    case Opcode::kTan: return d * (1 + y * y);
    case Opcode::kAsin: return d / sqrt(1 - x * x);
    case Opcode::kAcos: return -d / sqrt(1 - x * x);
    case Opcode::kAtan: return d / (1 + x * x);
    case Opcode::kSinh: return d * cosh(x);
    case Opcode::kCosh: return d * sinh(x);
    case Opcode::kTanh: return d * (1 - y * y);
    case Opcode::kErf: return d * (2 * inv_sqrtpi) * exp(-x * x);
    case Opcode::kNormalCdf: return d * (inv_sqrtpi / std::numbers::sqrt2) * exp(-0.5 * x * x);
    case Opcode::kAsFloat16: case Opcode::kAsBFloat16: return d;
    default: return {};
      // clang-format on
  }
}

/// What one side of `y` = f(a, b) adds to its slope, where that side's own slope is `d`.
Slope binary_slope(Opcode opcode, bool is_first, const Expr& a, const Expr& b, const Expr& y,
                   const Expr& d) {
  const Expr &own = is_first ? a : b, &other = is_first ? b : a;
  switch (opcode) {
    case Opcode::kAdd:
      return d;
    case Opcode::kSub:
      return is_first ? d : -d;
    case Opcode::kMul:
      return d * other;
    case Opcode::kDiv:
      return is_first ? over(d, b) : -y * over(d, b);
    case Opcode::kFmod:
      return is_first ? d : -d * trunc(a / b);
    case Opcode::kPow:
      return is_first ? where(b == 0, 0, d * b * pow(a, b - 1))
                      : where(a == 0 && b >= 0, 0, d * y * log(a));
    case Opcode::kAtan2:
      return (is_first ? d : -d) * other / (a * a + b * b);
    case Opcode::kMinimum:
      return where(other < own, 0, where(a == b, d / 2, d));
    case Opcode::kMaximum:
      return where(own < other, 0, where(a == b, d / 2, d));
    default:
      return {};
  }
}

Slope slope_of(Opcode opcode, const std::vector<Expr>& arguments, const std::vector<Slope>& slopes,
               const Expr& y) {
  if (opcode == Opcode::kWhere) {
    if (!slopes[1] && !slopes[2]) return {};
    return where(arguments[0], slopes[1].value_or(0), slopes[2].value_or(0));
  }
  Slope total;
  for (size_t i = 0; i < slopes.size(); ++i) {
    const Slope& own = slopes[i];
    if (!own) continue;
    const Slope term = slopes.size() == 1
                           ? unary_slope(opcode, arguments[0], y, *own)
                           : binary_slope(opcode, i == 0, arguments[0], arguments[1], y, *own);
    if (term) total = total ? *total + *term : *term;
  }
  return total;
}

}  // namespace

// Goes forwards, so that the branch which a `where` does not take can never spoil the result.
Expr derivative_as_expr(const Program& program, int by, int seed) {
  std::vector<Expr> values;
  std::vector<Slope> slopes;
  for (const auto& [opcode, positions, constant] : program.code()) {
    if (arity(opcode) == 0) {
      const bool is_input = opcode == Opcode::kInput;
      values.push_back(is_input ? Expr::input(positions[0]) : Expr(constant));
      slopes.push_back(is_input && positions[0] == by ? Slope(Expr::input(seed)) : Slope());
      continue;
    }
    std::vector<Expr> arguments;
    std::vector<Slope> theirs;
    for (int i = 0; i < arity(opcode); ++i) {
      arguments.push_back(values[positions[i]]);
      theirs.push_back(slopes[positions[i]]);
    }
    slopes.push_back(slope_of(opcode, arguments, theirs, values.emplace_back(opcode, arguments)));
  }
  return slopes[program.results()[0]].value_or(0);
}

const Program& derivative(const Program& program, int by, int seed) {
  static std::mutex mutex;
  static auto& known = *new std::map<std::tuple<const Program*, int, int>, const Program*>;
  const std::scoped_lock lock(mutex);
  const Program*& found = known[{&program, by, seed}];
  if (found == nullptr)
    found = &Program::compile(std::array{derivative_as_expr(program, by, seed)});
  return *found;
}

}  // namespace mezzo
