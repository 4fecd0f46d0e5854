#pragma once

#include <functional>
#include <map>
#include <string>

#include "mezzo/core/expr.h"
#include "mezzo/core/tensor.h"

namespace mezzo::optim {

/// What a rule that is not elementwise has for one parameter, before the step changes anything.
struct Preparation {
  Tensor parameter, gradient;
  /// Defined if the rule counts steps.
  Tensor steps_before;
  Tensors coefficients;
  /// A state, which starts as zeros. Change it only through `store`, which a skipped step omits.
  std::function<Tensor(const std::string& name, const Shape& shape)> state;
  std::function<void(const Tensor& state, const Tensor& value)> store;
};

/// An optimizer's arithmetic, written once on symbols. It becomes one kernel for all parameters.
class UpdateRule {
 public:
  /// What a symbol stands for.
  struct Symbol {
    enum class Kind : uint8_t {
      kParameter,
      kGradient,
      kState,
      kCoefficient,
      kStep,
      kFactor,
      kSum,
      kPrepared
    };
    Kind kind;
    /// Which state, coefficient, factor or sum.
    size_t index = 0;
  };

  /// The programs of a rule, whose inputs are its symbols.
  struct Programs {
    /// Gives the new step count and the factors. Null if the rule counts no steps.
    const Program* count = nullptr;
    /// Gives the terms of the sums. Null if the rule has none.
    const Program* terms = nullptr;
    /// Gives the new parameter and states; the second then gives the parameter again.
    const Program* update = nullptr;
    const Program* update_with_copy = nullptr;
    /// The options that are built into the rule's preparation.
    std::vector<double> constants;

    friend bool operator==(const Programs&, const Programs&) = default;
  };

  Expr parameter() { return symbol(Symbol::Kind::kParameter); }
  Expr gradient() { return symbol(Symbol::Kind::kGradient); }
  /// A number that lives on the device, so that a captured step follows changes to it.
  Expr coefficient(double value);
  /// The same, by its position among a Preparation's coefficients.
  size_t add_coefficient(double value);
  /// The coefficient that is the learning rate, for which a group may have a tensor.
  Expr rate(double value);

  /// Keeps a tensor of each parameter's shape, filled with `initial` at first. Returns its new
  /// value.
  Expr state(const std::string& name, const std::function<Expr(Expr old)>& next,
             double initial = 0);
  /// A value that is worked out once for each parameter, in float64, from coefficients and the
  /// number of the step, which counts from 1 and leaves out skipped steps.
  Expr factor(const std::function<Expr(Expr step)>& of_step);
  /// A factor that is also kept as a state, so that it can follow from its old value.
  Expr running_factor(const std::string& name, const std::function<Expr(Expr old, Expr step)>& next,
                      double initial);

  using Prepare = std::function<Tensor(const Preparation&)>;
  /// A tensor that ordinary ops work out for each parameter; a rule has at most one. `constants`
  /// are the options that `prepare` has captured, and `states` those that only it keeps.
  Expr prepared(Prepare prepare, std::vector<double> constants,
                std::vector<std::string> states = {});

  /// Keeps the state "step", as any factor does too.
  void count_steps();
  /// The sum of `term` over a parameter's elements. It costs a pass that stores nothing else.
  Expr sum(const Expr& term);

  Programs compile(const Expr& new_parameter) const;

  const std::vector<Symbol>& symbols() const { return symbols_; }
  const std::vector<double>& coefficients() const { return coefficients_; }
  size_t rate_index() const { return rate_index_; }
  /// Names and initial values.
  const std::vector<std::pair<std::string, double>>& states() const { return states_; }
  /// Their names and initial values, by their positions among the factors.
  const std::map<size_t, std::pair<std::string, double>>& running_factors() const {
    return running_factors_;
  }
  const Prepare& preparation() const { return prepare_; }
  /// Of everything that is kept for a parameter.
  std::vector<std::string> state_names() const;
  size_t sum_count() const { return terms_.size(); }
  size_t factor_count() const { return counted_.empty() ? 0 : counted_.size() - 1; }

 private:
  Expr symbol(Symbol::Kind kind, size_t index = 0);

  std::vector<Symbol> symbols_;
  std::vector<double> coefficients_;
  size_t rate_index_ = 0;
  std::vector<std::pair<std::string, double>> states_;
  std::vector<Expr> new_states_, terms_;
  /// The new step count, then the factors.
  std::vector<Expr> counted_;
  std::map<size_t, std::pair<std::string, double>> running_factors_;
  Prepare prepare_;
  std::vector<double> constants_;
  std::vector<std::string> prepared_states_;
};

}  // namespace mezzo::optim
