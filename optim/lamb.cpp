#include "mezzo/optim/lamb.h"

#include "mezzo/optim/terms.h"

namespace mezzo::optim {

namespace {

Expr lamb(const Options& options, UpdateRule& rule) {
  const Expr p = rule.parameter();
  const Expr g = signed_gradient(options, rule);
  const Expr adapted = adam_direction(options, rule, g, /*amsgrad=*/false);
  const Expr direction = adapted + rule.coefficient(options.number("weight_decay")) * p;
  const Expr weight = rule.sum(p * p), stride = rule.sum(direction * direction);
  const Expr trust = where(weight > 0 && stride > 0, sqrt(weight) / sqrt(stride), 1);
  return p - learning_rate(options, rule) * trust * direction;
}

}  // namespace

LAMB::LAMB(const LAMBOptions& options)
    : Optimizer(lamb, {{"lr", options.lr},
                       {"betas", options.betas},
                       {"eps", options.eps},
                       {"weight_decay", options.weight_decay},
                       {"maximize", options.maximize}}) {}

}  // namespace mezzo::optim
