#include "mezzo/optim/adadelta.h"

#include "mezzo/optim/terms.h"

namespace mezzo::optim {

namespace {

Expr adadelta(const Options& options, UpdateRule& rule) {
  rule.count_steps();
  const double rho = options.number("rho");
  MEZZO_CHECK_AS(ValueError, rho <= 1, "Adadelta: rho must be at most 1, but is ", rho);
  const Expr g = penalised_gradient(options, rule), eps = rule.coefficient(options.number("eps"));
  const Expr power = moving_average(rule, "square_avg", rho, g * g);
  const Expr share = rule.coefficient(1 - rho);
  Expr delta = g;
  rule.state("acc_delta", [&](Expr old) {
    delta = sqrt(old + eps) / sqrt(power + eps) * g;
    return old + share * (delta * delta - old);
  });
  return rule.parameter() - learning_rate(options, rule) * delta;
}

}  // namespace

Adadelta::Adadelta(const AdadeltaOptions& options)
    : Optimizer(adadelta, {{"lr", options.lr},
                           {"rho", options.rho},
                           {"eps", options.eps},
                           {"weight_decay", options.weight_decay},
                           {"maximize", options.maximize}}) {}

}  // namespace mezzo::optim
