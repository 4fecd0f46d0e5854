#include "mezzo/optim/adafactor.h"

#include "mezzo/core/map.h"
#include "mezzo/ops/arithmetic.h"
#include "mezzo/ops/math.h"
#include "mezzo/ops/reduction.h"
#include "mezzo/optim/terms.h"

namespace mezzo::optim {

namespace {

double epsilon_of(const Tensor& x) {
  if (x.dtype() == kFloat64) return std::numeric_limits<double>::epsilon();
  // The state of a 16-bit parameter is float32 too.
  return std::numeric_limits<float>::epsilon();
}

/// The gradient over an estimate of its root mean square.
Tensor normalized_gradient(const Preparation& given, double exponent, double least) {
  const Tensor g = given.gradient.to(compute_type(given.gradient.dtype())), squares = square(g);
  const auto averaged = [&](const std::string& name, const Tensor& value) {
    const auto move = [](Expr old, Expr now, Expr steps, Expr power) {
      return old + pow(steps + 1, power) * (now - old);
    };
    const Tensor state = given.state(name, value.shape());
    Tensor moved = map(move, state, value, given.steps_before, exponent);
    given.store(state, moved);
    return moved;
  };
  Tensor variance;
  if (g.dim() < 2) {
    variance = averaged("variance", squares);
  } else {
    const Tensor rows = averaged("row_var", mean(squares, {-1}, true));
    const Tensor columns = averaged("col_var", mean(squares, {-2}, true));
    variance = rows * columns / maximum(mean(rows, {-2}, true), least);
  }
  return g * rsqrt(maximum(variance, least * least));
}

Expr adafactor(const Options& options, UpdateRule& rule) {
  const double exponent = options.signed_number("beta2_decay"), limit = options.number("d");
  const std::array<double, 2> eps = options.pair("eps");
  MEZZO_CHECK_AS(ValueError, exponent <= 0 && limit >= 1,
                 "Adafactor: beta2_decay must be at most 0 and d at least 1, but they are ",
                 exponent, " and ", limit);
  const Expr direction = rule.prepared(
      [=](const Preparation& given) {
        const double least = eps[0] == Options::kUnset ? epsilon_of(given.parameter) : eps[0];
        const Tensor update = normalized_gradient(given, exponent, least);
        const auto size = [](const Tensor& x) { return sqrt(mean(square(x))); };
        const Tensor weight = size(given.parameter.to(update.dtype()));
        return update * (maximum(weight, eps[1]) / maximum(size(update) / limit, 1));
      },
      {exponent, limit, eps[0], eps[1]}, {"row_var", "col_var", "variance"});
  const Expr lr = learning_rate(options, rule);
  const Expr rate = minimum(lr, rule.factor([](Expr step) { return 1 / sqrt(step); }));
  return rule.parameter() * (1 - lr * rule.coefficient(options.number("weight_decay"))) -
         rate * (options.flag("maximize") ? -direction : direction);
}

}  // namespace

Adafactor::Adafactor(const AdafactorOptions& options)
    : Optimizer(adafactor, {{"lr", options.lr},
                            {"beta2_decay", options.beta2_decay},
                            {"eps", options.eps},
                            {"d", options.d},
                            {"weight_decay", options.weight_decay},
                            {"maximize", options.maximize}}) {}

}  // namespace mezzo::optim
