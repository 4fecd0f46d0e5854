#include "mezzo/optim/adam.h"

#include "mezzo/optim/terms.h"

namespace mezzo::optim {

namespace {

Expr adam(const Options& options, UpdateRule& rule) {
  const Expr lr = learning_rate(options, rule);
  const double decay = options.number("weight_decay");
  const bool shrinks = decay != 0 && options.flag("decoupled_weight_decay");
  const Expr p = shrinks ? rule.parameter() * (1 - lr * rule.coefficient(decay)) : rule.parameter();
  const Expr g = shrinks ? signed_gradient(options, rule) : penalised_gradient(options, rule);
  const Expr direction = adam_direction(options, rule, g, options.flag("amsgrad"));
  return p - lr * direction;
}

}  // namespace

Adam::Adam(const AdamOptions& options, bool decoupled)
    : Optimizer(adam, {{"lr", options.lr},
                       {"betas", options.betas},
                       {"eps", options.eps},
                       {"weight_decay", options.weight_decay.value_or(decoupled ? 0.01 : 0)},
                       {"amsgrad", options.amsgrad},
                       {"maximize", options.maximize},
                       {"decoupled_weight_decay", decoupled}}) {}

}  // namespace mezzo::optim
