#include "mezzo/optim/radam.h"

#include "mezzo/optim/terms.h"

namespace mezzo::optim {

namespace {

Expr radam(const Options& options, UpdateRule& rule) {
  const std::array<double, 2> betas = options.decay_rates("betas");
  const Expr lr = learning_rate(options, rule);
  const auto [p, g] = with_weight_decay(options, rule, lr);
  const Expr mean = moving_average(rule, "exp_avg", betas[0], g);
  const Expr power = moving_average(rule, "exp_avg_sq", betas[1], g * g);

  const Expr unbias = rule.factor([&](Expr step) { return 1 / bias_after(rule, betas[0], step); });
  // Zero while the average of the squares spans too few steps to be trusted.
  const Expr rectifier = rule.factor([&](Expr step) {
    const Expr bias = bias_after(rule, betas[1], step);
    const Expr longest = rule.coefficient(2 / (1 - betas[1]) - 1);
    const Expr span = longest - 2 * step * (1 - bias) / bias;
    const Expr ratio = (span - 4) * (span - 2) * longest / ((longest - 4) * (longest - 2) * span);
    return where(span > 5, sqrt(ratio * bias), 0);
  });
  const Expr adapted = rectifier / (sqrt(power) + rule.coefficient(options.number("eps")));
  return p - lr * unbias * mean * where(rectifier > 0, adapted, 1);
}

}  // namespace

RAdam::RAdam(const RAdamOptions& options)
    : Optimizer(radam, {{"lr", options.lr},
                        {"betas", options.betas},
                        {"eps", options.eps},
                        {"weight_decay", options.weight_decay},
                        {"decoupled_weight_decay", options.decoupled_weight_decay},
                        {"maximize", options.maximize}}) {}

}  // namespace mezzo::optim
