#include "mezzo/optim/sgd.h"

#include "mezzo/optim/terms.h"

namespace mezzo::optim {

namespace {

Expr sgd(const Options& options, UpdateRule& rule) {
  const double dampening = options.number("dampening");
  const bool has_momentum = options.number("momentum") != 0, nesterov = options.flag("nesterov");
  MEZZO_CHECK_AS(ValueError, !nesterov || (has_momentum && dampening == 0),
                 "SGD: nesterov needs a momentum and no dampening");

  const Expr p = rule.parameter();
  Expr g = penalised_gradient(options, rule);
  if (has_momentum) {
    const Expr momentum = rule.coefficient(options.number("momentum"));
    // The first step is not dampened.
    const auto share = [&](Expr step) {
      return where(step == 1, 1, rule.coefficient(1 - dampening));
    };
    const Expr added = dampening == 0 ? g : rule.factor(share) * g;
    const Expr velocity =
        rule.state("momentum_buffer", [&](Expr old) { return momentum * old + added; });
    g = nesterov ? g + momentum * velocity : velocity;
  }
  return p - learning_rate(options, rule) * g;
}

}  // namespace

SGD::SGD(const SGDOptions& options)
    : Optimizer(sgd, {{"lr", options.lr},
                      {"momentum", options.momentum},
                      {"dampening", options.dampening},
                      {"weight_decay", options.weight_decay},
                      {"nesterov", options.nesterov},
                      {"maximize", options.maximize}}) {}

}  // namespace mezzo::optim
