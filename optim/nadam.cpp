#include "mezzo/optim/nadam.h"

#include "mezzo/optim/terms.h"

namespace mezzo::optim {

namespace {

Expr nadam(const Options& options, UpdateRule& rule) {
  const std::array<double, 2> betas = options.decay_rates("betas");
  const Expr lr = learning_rate(options, rule);
  const auto [p, g] = with_weight_decay(options, rule, lr);
  const Expr mean = moving_average(rule, "exp_avg", betas[0], g);
  const Expr power = moving_average(rule, "exp_avg_sq", betas[1], g * g);

  const Expr beta = rule.coefficient(betas[0]);
  const Expr decay = rule.coefficient(options.number("momentum_decay"));
  const auto momentum_at = [&](const Expr& step) {
    return beta * (1 - pow(0.96, step * decay) / 2);
  };
  const Expr now = rule.factor(momentum_at);
  const Expr next = rule.factor([&](Expr step) { return momentum_at(step + 1); });
  const Expr product = rule.running_factor(
      "mu_product", [&](Expr old, Expr step) { return old * momentum_at(step); }, 1);
  const Expr unbias = rule.factor([&](Expr step) { return 1 / bias_after(rule, betas[1], step); });
  const Expr ahead = (1 - now) / (1 - product) * g + next / (1 - product * next) * mean;
  return p - lr * ahead / (sqrt(power * unbias) + rule.coefficient(options.number("eps")));
}

}  // namespace

NAdam::NAdam(const NAdamOptions& options)
    : Optimizer(nadam, {{"lr", options.lr},
                        {"betas", options.betas},
                        {"eps", options.eps},
                        {"weight_decay", options.weight_decay},
                        {"momentum_decay", options.momentum_decay},
                        {"decoupled_weight_decay", options.decoupled_weight_decay},
                        {"maximize", options.maximize}}) {}

}  // namespace mezzo::optim
