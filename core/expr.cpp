#include "mezzo/core/expr.h"

#include <bit>
#include <limits>
#include <map>
#include <mutex>
#include <tuple>

namespace mezzo {

struct Expr::Node {
  Opcode opcode;
  std::vector<Expr> arguments;
  int position = 0;
  double constant = 0;
};

std::string_view name_of(Opcode opcode) {
  static constexpr std::array kNames = {
      "input",      "constant", "neg",     "abs",   "exp",        "expm1",      "log",
      "log1p",      "log2",     "log10",   "sqrt",  "sin",        "cos",        "tan",
      "asin",       "acos",     "atan",    "sinh",  "cosh",       "tanh",       "erf",
      "normal_cdf", "floor",    "ceil",    "round", "trunc",      "as_float16", "as_bfloat16",
      "add",        "sub",      "mul",     "div",   "fmod",       "pow",        "atan2",
      "box_muller", "minimum",  "maximum", "less",  "less_equal", "equal",      "not_equal",
      "bit_and",    "bit_or",   "bit_xor", "where"};
  static_assert(kNames.size() == static_cast<size_t>(Opcode::kWhere) + 1);
  return kNames[static_cast<size_t>(opcode)];
}

Expr::Expr(double constant)
    : node_(std::make_shared<Node>(Node{Opcode::kConstant, {}, 0, constant})) {}

Expr::Expr(Opcode opcode, std::vector<Expr> arguments)
    : node_(std::make_shared<Node>(Node{opcode, std::move(arguments)})) {}

Expr Expr::input(int position) {
  return Expr(std::make_shared<Node>(Node{Opcode::kInput, {}, position}));
}

Expr operator-(const Expr& x) { return {Opcode::kNeg, {x}}; }
Expr operator+(const Expr& a, const Expr& b) { return {Opcode::kAdd, {a, b}}; }
Expr operator-(const Expr& a, const Expr& b) { return {Opcode::kSub, {a, b}}; }
Expr operator*(const Expr& a, const Expr& b) { return {Opcode::kMul, {a, b}}; }
Expr operator/(const Expr& a, const Expr& b) { return {Opcode::kDiv, {a, b}}; }
Expr operator<(const Expr& a, const Expr& b) { return {Opcode::kLess, {a, b}}; }
Expr operator<=(const Expr& a, const Expr& b) { return {Opcode::kLessEqual, {a, b}}; }
Expr operator==(const Expr& a, const Expr& b) { return {Opcode::kEqual, {a, b}}; }
Expr operator!=(const Expr& a, const Expr& b) { return {Opcode::kNotEqual, {a, b}}; }
Expr operator&(const Expr& a, const Expr& b) { return {Opcode::kBitAnd, {a, b}}; }
Expr operator|(const Expr& a, const Expr& b) { return {Opcode::kBitOr, {a, b}}; }
Expr operator^(const Expr& a, const Expr& b) { return {Opcode::kBitXor, {a, b}}; }
Expr operator>(const Expr& a, const Expr& b) { return b < a; }
Expr operator>=(const Expr& a, const Expr& b) { return b <= a; }
Expr operator!(const Expr& x) { return x == 0; }
Expr operator&&(const Expr& a, const Expr& b) { return where(a, b != 0, 0); }
Expr operator||(const Expr& a, const Expr& b) { return where(a, 1, b != 0); }

Expr abs(const Expr& x) { return {Opcode::kAbs, {x}}; }
Expr exp(const Expr& x) { return {Opcode::kExp, {x}}; }
Expr expm1(const Expr& x) { return {Opcode::kExpm1, {x}}; }
Expr log(const Expr& x) { return {Opcode::kLog, {x}}; }
Expr log1p(const Expr& x) { return {Opcode::kLog1p, {x}}; }
Expr log2(const Expr& x) { return {Opcode::kLog2, {x}}; }
Expr log10(const Expr& x) { return {Opcode::kLog10, {x}}; }
Expr sqrt(const Expr& x) { return {Opcode::kSqrt, {x}}; }
Expr sin(const Expr& x) { return {Opcode::kSin, {x}}; }
Expr cos(const Expr& x) { return {Opcode::kCos, {x}}; }
Expr tan(const Expr& x) { return {Opcode::kTan, {x}}; }
Expr asin(const Expr& x) { return {Opcode::kAsin, {x}}; }
Expr acos(const Expr& x) { return {Opcode::kAcos, {x}}; }
Expr atan(const Expr& x) { return {Opcode::kAtan, {x}}; }
Expr sinh(const Expr& x) { return {Opcode::kSinh, {x}}; }
Expr cosh(const Expr& x) { return {Opcode::kCosh, {x}}; }
Expr tanh(const Expr& x) { return {Opcode::kTanh, {x}}; }
Expr erf(const Expr& x) { return {Opcode::kErf, {x}}; }
Expr normal_cdf(const Expr& x) { return {Opcode::kNormalCdf, {x}}; }
Expr floor(const Expr& x) { return {Opcode::kFloor, {x}}; }
Expr ceil(const Expr& x) { return {Opcode::kCeil, {x}}; }
Expr round(const Expr& x) { return {Opcode::kRound, {x}}; }
Expr trunc(const Expr& x) { return {Opcode::kTrunc, {x}}; }
Expr sign(const Expr& x) { return (x > 0) - (x < 0); }
Expr sigmoid(const Expr& x) { return 1 / (1 + exp(-x)); }
Expr isnan(const Expr& x) { return {Opcode::kNotEqual, {x, x}}; }
Expr isfinite(const Expr& x) { return x * 0 == 0; }
Expr fmod(const Expr& a, const Expr& b) { return {Opcode::kFmod, {a, b}}; }
Expr pow(const Expr& base, const Expr& exponent) { return {Opcode::kPow, {base, exponent}}; }
Expr atan2(const Expr& y, const Expr& x) { return {Opcode::kAtan2, {y, x}}; }
Expr box_muller(const Expr& radius, const Expr& angle) {
  return {Opcode::kBoxMuller, {radius, angle}};
}
Expr minimum(const Expr& a, const Expr& b) { return {Opcode::kMinimum, {a, b}}; }
Expr maximum(const Expr& a, const Expr& b) { return {Opcode::kMaximum, {a, b}}; }
Expr where(const Expr& condition, const Expr& if_true, const Expr& if_false) {
  return {Opcode::kWhere, {condition, if_true, if_false}};
}

const Program& Program::compile(std::span<const Expr> results) {
  using Key = std::tuple<Opcode, std::array<int, 3>, uint64_t>;
  Program program;
  std::vector<Key> keys;
  std::map<const Expr::Node*, int> emitted;
  const auto emit = [&](const auto& self, const Expr::Node& node) -> int {
    if (const auto found = emitted.find(&node); found != emitted.end()) return found->second;
    Instruction instruction{node.opcode, {node.position}, node.constant};
    for (size_t i = 0; i < node.arguments.size(); ++i) {
      instruction.arguments[i] = self(self, *node.arguments[i].node_);
    }
    const Key key{node.opcode, instruction.arguments, std::bit_cast<uint64_t>(node.constant)};
    const size_t index = std::find(keys.begin(), keys.end(), key) - keys.begin();
    if (index == keys.size()) {
      keys.push_back(key);
      program.code_.push_back(instruction);
      if (node.opcode == Opcode::kInput) program.operands_read_ |= uint64_t{1} << node.position;
    }
    return emitted[&node] = static_cast<int>(index);
  };
  for (const Expr& result : results) program.results_.push_back(emit(emit, *result.node_));

  static std::mutex mutex;
  static auto& interned = *new std::map<std::pair<std::vector<Key>, std::vector<int>>, Program>;
  const std::scoped_lock lock(mutex);
  return interned.try_emplace({keys, program.results_}, program).first->second;
}

const Program& Program::identity() {
  return program_of([](Expr x) { return x; });
}

}  // namespace mezzo
