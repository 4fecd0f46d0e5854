#include "mezzo/optim/adagrad.h"

#include "mezzo/optim/terms.h"

namespace mezzo::optim {

namespace {

Expr adagrad(const Options& options, UpdateRule& rule) {
  const Expr g = penalised_gradient(options, rule);
  const Expr sum = rule.state(
      "sum", [&](Expr old) { return old + g * g; }, options.number("initial_accumulator_value"));
  const Expr lr = learning_rate(options, rule);
  const Expr decay = rule.coefficient(options.number("lr_decay"));
  const Expr rate = rule.factor([&](Expr step) { return lr / (1 + (step - 1) * decay); });
  return rule.parameter() - rate * g / (sqrt(sum) + rule.coefficient(options.number("eps")));
}

}  // namespace

Adagrad::Adagrad(const AdagradOptions& options)
    : Optimizer(adagrad, {{"lr", options.lr},
                          {"lr_decay", options.lr_decay},
                          {"weight_decay", options.weight_decay},
                          {"initial_accumulator_value", options.initial_accumulator_value},
                          {"eps", options.eps},
                          {"maximize", options.maximize}}) {}

}  // namespace mezzo::optim
