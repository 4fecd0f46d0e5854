#pragma once

#include "mezzo/core/formula.h"
#include "mezzo/ops/op.h"

namespace mezzo {

/// Which dtypes an elementwise op takes, and which it returns.
enum class Domain : uint8_t {
  /// Any, and the promoted one.
  kAny,
  /// As kAny, but not bool.
  kNumbers,
  /// As kNumbers, and among integers the second operand must not be zero.
  kDivision,
  /// As kAny, but not floats.
  kIntegers,
  /// Any; integers give float32.
  kReals,
  /// As kReals, but always calculated in float64, for a formula that cancels.
  kPreciseReals,
  /// Any, and bool.
  kPredicate,
  /// Any, and that of the first operand.
  kLikeFirst
};

/// An op that is one expression. Broadcasting, promotion, autocast, the in-place form and the tape
/// entry follow from the definition. Only the operands that a gradient reads are saved.
class Elementwise : public Op {
 public:
  /// `gradient` takes the result's gradient, the operands and the result, and returns the gradients
  /// of the leading operands: an Expr, or an array of them.
  template <class Forward, class Gradient>
  Elementwise(const char* name, Domain domain, Forward forward, Gradient gradient,
              amp::Rule rule = amp::Rule::kFollow)
      : Elementwise(name, rule, domain, trace(forward), trace(gradient)) {}

  /// For an op whose result has no gradient.
  template <class Forward>
  Elementwise(const char* name, Domain domain, Forward forward)
      : Elementwise(name, amp::Rule::kFollow, domain, trace(forward), {}) {}

  Tensor operator()(Operands operands) const;
  /// Writes the result to the first operand.
  void in_place(Operands operands) const;

  template <class... Inputs>
  Tensor operator()(const Inputs&... inputs) const {
    return (*this)(Operands{inputs...});
  }
  template <class... Inputs>
  const Tensor& in_place(const Tensor& target, const Inputs&... inputs) const {
    in_place(Operands{target, inputs...});
    return target;
  }

 private:
  struct Call;
  Elementwise(const char* name, amp::Rule rule, Domain domain, const std::vector<Expr>& forward,
              const std::vector<Expr>& gradients);

  Call prepare(Operands operands) const;
  /// Whether the gradient of an input that needs one reads `position` of the gradient's arguments.
  bool gradient_reads(const Call& call, size_t position) const;
  void tape(const Call& call, const Operands& values, const Tensor& result) const;

  Domain domain_;
  const Program* forward_;
  std::vector<const Program*> gradients_;
};

}  // namespace mezzo
