#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

namespace mezzo {

/// The operations of the elementwise language. Comparisons give 0 or 1.
enum class Opcode : uint8_t {
  // clang-format off
  kInput, kConstant,
  kNeg, kAbs, kExp, kExpm1, kLog, kLog1p, kLog2, kLog10, kSqrt, kSin, kCos, kTan, kAsin, kAcos,
  kAtan, kSinh, kCosh, kTanh, kErf, kNormalCdf, kFloor, kCeil, kRound, kTrunc,
  // What a value becomes when it is stored in 16 bits, so that fusion changes no result.
  kAsFloat16, kAsBFloat16,
  kAdd, kSub, kMul, kDiv, kFmod, kPow, kAtan2, kBoxMuller, kMinimum, kMaximum, kLess, kLessEqual,
  kEqual, kNotEqual, kBitAnd, kBitOr, kBitXor,
  kWhere
  // clang-format on
};

std::string_view name_of(Opcode opcode);
constexpr int arity(Opcode opcode) {
  return static_cast<int>(opcode >= Opcode::kNeg) + static_cast<int>(opcode >= Opcode::kAdd) +
         static_cast<int>(opcode >= Opcode::kWhere);
}

/// One element of an elementwise calculation, written as ordinary arithmetic. It has no dtype: a
/// kernel evaluates the whole expression in float32, float64 or int64.
class Expr {
 public:
  Expr(double constant);
  Expr(Opcode opcode, std::vector<Expr> arguments);
  static Expr input(int position);

 private:
  friend class Program;
  struct Node;
  explicit Expr(std::shared_ptr<const Node> node) : node_(std::move(node)) {}

  std::shared_ptr<const Node> node_;
};

Expr operator-(const Expr& x);
Expr operator+(const Expr& a, const Expr& b);
Expr operator-(const Expr& a, const Expr& b);
Expr operator*(const Expr& a, const Expr& b);
/// Integers divide towards zero, and give 0 for a divisor of 0.
Expr operator/(const Expr& a, const Expr& b);
Expr operator<(const Expr& a, const Expr& b);
Expr operator<=(const Expr& a, const Expr& b);
Expr operator>(const Expr& a, const Expr& b);
Expr operator>=(const Expr& a, const Expr& b);
Expr operator==(const Expr& a, const Expr& b);
Expr operator!=(const Expr& a, const Expr& b);
Expr operator!(const Expr& x);
Expr operator&&(const Expr& a, const Expr& b);
Expr operator||(const Expr& a, const Expr& b);
/// The bitwise operators are for integers only.
Expr operator&(const Expr& a, const Expr& b);
Expr operator|(const Expr& a, const Expr& b);
Expr operator^(const Expr& a, const Expr& b);

Expr abs(const Expr& x);
Expr exp(const Expr& x);
Expr expm1(const Expr& x);
Expr log(const Expr& x);
Expr log1p(const Expr& x);
Expr log2(const Expr& x);
Expr log10(const Expr& x);
Expr sqrt(const Expr& x);
Expr sin(const Expr& x);
Expr cos(const Expr& x);
Expr tan(const Expr& x);
Expr asin(const Expr& x);
Expr acos(const Expr& x);
Expr atan(const Expr& x);
Expr sinh(const Expr& x);
Expr cosh(const Expr& x);
Expr tanh(const Expr& x);
Expr erf(const Expr& x);
/// The share of a standard normal distribution that lies below `x`.
Expr normal_cdf(const Expr& x);
Expr floor(const Expr& x);
Expr ceil(const Expr& x);
/// Ties go to the even neighbour.
Expr round(const Expr& x);
Expr trunc(const Expr& x);
Expr sign(const Expr& x);
Expr sigmoid(const Expr& x);
Expr isnan(const Expr& x);
Expr isfinite(const Expr& x);
Expr fmod(const Expr& a, const Expr& b);
Expr pow(const Expr& base, const Expr& exponent);
Expr atan2(const Expr& y, const Expr& x);
/// A standard normal variate, from two that are uniform in [0, 1). It has no slope.
Expr box_muller(const Expr& radius, const Expr& angle);
/// A NaN on either side wins.
Expr minimum(const Expr& a, const Expr& b);
Expr maximum(const Expr& a, const Expr& b);
Expr where(const Expr& condition, const Expr& if_true, const Expr& if_false);

/// Expressions as straight-line code without repeats. Programs are interned and never freed, so
/// equal programs have one address, by which kernels are looked up.
class Program {
 public:
  struct Instruction {
    Opcode opcode;
    /// Earlier instructions; for kInput, the first is the operand's position.
    std::array<int, 3> arguments{};
    double constant = 0;
  };

  static const Program& compile(std::span<const Expr> results);
  static const Program& identity();

  const std::vector<Instruction>& code() const { return code_; }
  /// The instruction that yields each result.
  const std::vector<int>& results() const { return results_; }
  bool reads(size_t operand) const { return ((operands_read_ >> operand) & 1U) != 0; }

 private:
  std::vector<Instruction> code_;
  std::vector<int> results_;
  uint64_t operands_read_ = 0;
};

namespace detail {

template <class Function, class... Inputs>
std::vector<Expr> trace_with(const Function& function, const Inputs&... inputs) {
  if constexpr (!std::is_invocable_v<const Function&, const Inputs&...>) {
    static_assert(sizeof...(Inputs) < 24, "an elementwise function takes only Expr arguments");
    return trace_with(function, inputs..., Expr::input(sizeof...(Inputs)));
  } else if constexpr (std::is_convertible_v<decltype(function(inputs...)), Expr>) {
    return {function(inputs...)};
  } else {
    const auto results = function(inputs...);
    return {results.begin(), results.end()};
  }
}

}  // namespace detail

/// Calls `function` on symbolic inputs. It returns an Expr, or an array of them.
template <class Function>
std::vector<Expr> trace(const Function& function) {
  return detail::trace_with(function);
}

/// The program of a lambda, built on first use.
template <class Function>
const Program& program_of(const Function& function) {
  static_assert(std::is_empty_v<Function>, "pass values as operands, not as captures");
  static const Program& program = Program::compile(trace(function));
  return program;
}

}  // namespace mezzo
