#include "mezzo/optim/terms.h"

#include <cmath>
#include <numbers>

#include "mezzo/core/error.h"

namespace mezzo::optim {

Expr learning_rate(const Options& options, UpdateRule& rule) {
  Expr lr = rule.rate(options.number("lr"));
  const std::array<double, 2> steps = options.pair("applied_schedule");
  MEZZO_CHECK_AS(ValueError, steps[0] >= 0 && steps[1] > steps[0],
                 "follow_applied_steps: a warm-up of ", steps[0], " steps does not fit in ",
                 steps[1]);
  if (steps[0] == 0 && std::isinf(steps[1])) return lr;
  return rule.factor([&](Expr step) {
    const Expr warmup = rule.coefficient(steps[0]), decay = rule.coefficient(steps[1] - steps[0]);
    const Expr progress = minimum((step - 1 - warmup) / decay, 1);
    return lr * where(step <= warmup, step / warmup, (1 + cos(std::numbers::pi * progress)) / 2);
  });
}

Expr signed_gradient(const Options& options, UpdateRule& rule) {
  return options.flag("maximize") ? -rule.gradient() : rule.gradient();
}

Expr penalised_gradient(const Options& options, UpdateRule& rule) {
  const Expr g = signed_gradient(options, rule);
  const double decay = options.number("weight_decay");
  return decay == 0 ? g : g + rule.coefficient(decay) * rule.parameter();
}

Decayed with_weight_decay(const Options& options, UpdateRule& rule, const Expr& lr) {
  const double decay = options.number("weight_decay");
  if (decay == 0 || !options.flag("decoupled_weight_decay"))
    return {rule.parameter(), penalised_gradient(options, rule)};
  return {rule.parameter() * (1 - lr * rule.coefficient(decay)), signed_gradient(options, rule)};
}

Expr bias_after(UpdateRule& rule, double decay, const Expr& step) {
  return 1 - pow(1 - rule.coefficient(1 - decay), step);
}

Expr moving_average(UpdateRule& rule, const std::string& name, double decay, const Expr& value) {
  // 1 - decay is worked out on the host, since float32 would lose most of its digits.
  const Expr rate = rule.coefficient(1 - decay);
  return rule.state(name, [&](Expr old) { return old + rate * (value - old); });
}

Expr adam_direction(const Options& options, UpdateRule& rule, const Expr& g, bool amsgrad,
                    bool unbiased) {
  const std::array<double, 2> betas = options.decay_rates("betas");
  const Expr mean = moving_average(rule, "exp_avg", betas[0], g);
  Expr power = moving_average(rule, "exp_avg_sq", betas[1], g * g);
  if (amsgrad) power = rule.state("max_exp_avg_sq", [&](Expr old) { return maximum(old, power); });

  const auto bias = [&](double beta, const Expr& step) {
    return unbiased ? bias_after(rule, beta, step) : Expr(1);
  };
  const Expr unbias_mean = rule.factor([&](Expr step) { return 1 / bias(betas[0], step); });
  const Expr unbias_root = rule.factor([&](Expr step) { return 1 / sqrt(bias(betas[1], step)); });
  return unbias_mean * mean / (sqrt(power) * unbias_root + rule.coefficient(options.number("eps")));
}

}  // namespace mezzo::optim
