#pragma once

#include <functional>
#include <string>

#include "mezzo/core/expr.h"

namespace mezzo::optim {

/// An optimizer's arithmetic, written once on symbols. It becomes one kernel for all parameters.
class UpdateRule {
 public:
  /// What a symbol stands for.
  struct Symbol {
    enum class Kind : uint8_t { kParameter, kGradient, kState, kCoefficient, kStep, kFactor };
    Kind kind;
    /// Which state, coefficient or factor.
    size_t index = 0;
  };

  /// The programs of a rule, whose inputs are its symbols.
  struct Programs {
    /// Gives the new step count and the factors. Null if the rule counts no steps.
    const Program* count = nullptr;
    /// Gives the new parameter and states; the second then gives the parameter again.
    const Program* update = nullptr;
    const Program* update_with_copy = nullptr;

    friend bool operator==(const Programs&, const Programs&) = default;
  };

  Expr parameter() { return symbol(Symbol::Kind::kParameter); }
  Expr gradient() { return symbol(Symbol::Kind::kGradient); }
  /// A number that lives on the device, so that a captured step follows changes to it.
  Expr coefficient(double value);

  /// Keeps a tensor of each parameter's shape, which starts as zeros. Returns its new value.
  Expr state(const std::string& name, const std::function<Expr(Expr old)>& next);
  /// A value that is worked out once for each parameter, in float64, from coefficients and the
  /// number of the step, which counts from 1 and leaves out skipped steps.
  Expr factor(const std::function<Expr(Expr step)>& of_step);

  Programs compile(const Expr& new_parameter) const;

  const std::vector<Symbol>& symbols() const { return symbols_; }
  const std::vector<double>& coefficients() const { return coefficients_; }
  const std::vector<std::string>& state_names() const { return state_names_; }
  size_t factor_count() const { return counted_.empty() ? 0 : counted_.size() - 1; }

 private:
  Expr symbol(Symbol::Kind kind, size_t index = 0);

  std::vector<Symbol> symbols_;
  std::vector<double> coefficients_;
  std::vector<std::string> state_names_;
  std::vector<Expr> new_states_;
  /// The new step count, then the factors.
  std::vector<Expr> counted_;
};

}  // namespace mezzo::optim
