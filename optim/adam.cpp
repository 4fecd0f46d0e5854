#include "mezzo/optim/adam.h"

namespace mezzo::optim {

namespace {

Expr adam(const Options& options, UpdateRule& rule) {
  const double lr = options.number("lr"), decay = options.number("weight_decay");
  const std::array<double, 2> betas = options.decay_rates("betas");

  Expr p = rule.parameter();
  Expr g = options.flag("maximize") ? -rule.gradient() : rule.gradient();
  if (decay != 0 && options.flag("decoupled_weight_decay")) {
    p = p * rule.coefficient(1 - lr * decay);
  } else if (decay != 0) {
    g = g + rule.coefficient(decay) * p;
  }

  // 1 - beta is worked out on the host, since float32 would lose most of its digits.
  const Expr rate1 = rule.coefficient(1 - betas[0]), rate2 = rule.coefficient(1 - betas[1]);
  const Expr mean = rule.state("exp_avg", [&](Expr old) { return old + rate1 * (g - old); });
  Expr power = rule.state("exp_avg_sq", [&](Expr old) { return old + rate2 * (g * g - old); });
  if (options.flag("amsgrad"))
    power = rule.state("max_exp_avg_sq", [&](Expr old) { return maximum(old, power); });

  const Expr step_size =
      rule.factor([&](Expr step) { return rule.coefficient(lr) / (1 - pow(1 - rate1, step)); });
  const Expr unbias = rule.factor([&](Expr step) { return 1 / sqrt(1 - pow(1 - rate2, step)); });
  return p - step_size * mean / (sqrt(power) * unbias + rule.coefficient(options.number("eps")));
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
