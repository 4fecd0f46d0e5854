#pragma once

#include "mezzo/optim/options.h"
#include "mezzo/optim/update_rule.h"

/// Arithmetic that several optimizers share.
namespace mezzo::optim {

/// The option "lr", times the schedule of Optimizer::follow_applied_steps if the group has one.
Expr learning_rate(const Options& options, UpdateRule& rule);

/// Follows the option "maximize".
Expr signed_gradient(const Options& options, UpdateRule& rule);
/// Adds the penalty of "weight_decay" too.
Expr penalised_gradient(const Options& options, UpdateRule& rule);

struct Decayed {
  Expr parameter, gradient;
};
/// With "decoupled_weight_decay" the decay shrinks the parameter, and else it is a penalty.
Decayed with_weight_decay(const Options& options, UpdateRule& rule, const Expr& lr);

/// Keeps an average of `value` under `name`, and returns it.
Expr moving_average(UpdateRule& rule, const std::string& name, double decay, const Expr& value);

/// What share of its value such an average has reached after a number of steps from zero.
Expr bias_after(UpdateRule& rule, double decay, const Expr& step);

/// The mean of `g` over its root mean square, each free of that bias if `unbiased`.
Expr adam_direction(const Options& options, UpdateRule& rule, const Expr& g, bool amsgrad,
                    bool unbiased = true);

}  // namespace mezzo::optim
