#include "mezzo/optim/adamax.h"

#include "mezzo/optim/terms.h"

namespace mezzo::optim {

namespace {

Expr adamax(const Options& options, UpdateRule& rule) {
  const std::array<double, 2> betas = options.decay_rates("betas");
  const Expr g = penalised_gradient(options, rule);
  const Expr mean = moving_average(rule, "exp_avg", betas[0], g);
  const Expr largest = rule.state("exp_inf", [&](Expr old) {
    const Expr decayed = rule.coefficient(betas[1]) * old;
    return maximum(decayed, abs(g) + rule.coefficient(options.number("eps")));
  });
  const Expr unbias = rule.factor([&](Expr step) { return 1 / bias_after(rule, betas[0], step); });
  return rule.parameter() - learning_rate(options, rule) * unbias * mean / largest;
}

}  // namespace

Adamax::Adamax(const AdamaxOptions& options)
    : Optimizer(adamax, {{"lr", options.lr},
                         {"betas", options.betas},
                         {"eps", options.eps},
                         {"weight_decay", options.weight_decay},
                         {"maximize", options.maximize}}) {}

}  // namespace mezzo::optim
