#include "mezzo/optim/rmsprop.h"

#include "mezzo/optim/terms.h"

namespace mezzo::optim {

namespace {

Expr rmsprop(const Options& options, UpdateRule& rule) {
  rule.count_steps();
  const double alpha = options.number("alpha");
  const Expr g = penalised_gradient(options, rule);
  Expr power = moving_average(rule, "square_avg", alpha, g * g);
  if (options.flag("centered")) {
    const Expr mean = moving_average(rule, "grad_avg", alpha, g);
    // Rounding can take the variance of a steady gradient below zero.
    power = maximum(power - mean * mean, 0);
  }
  Expr direction = g / (sqrt(power) + rule.coefficient(options.number("eps")));
  if (const double momentum = options.number("momentum"); momentum != 0) {
    direction = rule.state("momentum_buffer",
                           [&](Expr old) { return rule.coefficient(momentum) * old + direction; });
  }
  return rule.parameter() - learning_rate(options, rule) * direction;
}

}  // namespace

RMSprop::RMSprop(const RMSpropOptions& options)
    : Optimizer(rmsprop, {{"lr", options.lr},
                          {"alpha", options.alpha},
                          {"eps", options.eps},
                          {"weight_decay", options.weight_decay},
                          {"momentum", options.momentum},
                          {"centered", options.centered},
                          {"maximize", options.maximize}}) {}

}  // namespace mezzo::optim
