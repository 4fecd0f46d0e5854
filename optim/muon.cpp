#include "mezzo/optim/muon.h"

#include <cmath>

#include "mezzo/core/map.h"
#include "mezzo/ops/arithmetic.h"
#include "mezzo/ops/creation.h"
#include "mezzo/ops/matmul.h"
#include "mezzo/ops/statistics.h"
#include "mezzo/optim/terms.h"

namespace mezzo::optim {

namespace {

struct Iteration {
  /// Takes the singular values of a matrix towards 1, with GEMMs in its own dtype.
  Tensor orthogonalized(const Tensor& matrix) const {
    if (matrix.size(0) > matrix.size(1))
      return orthogonalized(matrix.transpose(0, 1)).transpose(0, 1);
    Tensor x = matrix / maximum(vector_norm(matrix), eps);
    const Tensor identity = eye(x.size(0), x.size(0), x.dtype(), x.device());
    // The terms nearly cancel, so they are summed before anything is rounded again.
    const auto polynomial = [](Expr one, Expr gram, Expr squared, Expr a, Expr b, Expr c) {
      return a * one + b * gram + c * squared;
    };
    for (int64_t step = 0; step < steps; ++step) {
      const Tensor gram = mm(x, x.transpose(0, 1));
      x = mm(map(polynomial, identity, gram, mm(gram, gram), linear, cubic, quintic), x);
    }
    return x;
  }

  double linear, cubic, quintic, eps;
  int64_t steps;
};

Expr muon(const Options& options, UpdateRule& rule) {
  const std::string scaling = options.text("adjust_lr_fn");
  const bool like_adamw = scaling == "match_rms_adamw", nesterov = options.flag("nesterov");
  MEZZO_CHECK_AS(ValueError, like_adamw || scaling.empty() || scaling == "original",
                 "Muon: adjust_lr_fn must be 'original' or 'match_rms_adamw', not '", scaling, "'");
  const auto [linear, cubic, quintic] = options.triple("ns_coefficients");
  const double steps = options.number("ns_steps");
  const Iteration iteration{linear, cubic, quintic, options.number("eps"),
                            static_cast<int64_t>(steps)};
  const double momentum = options.number("momentum");
  moving_average(rule, "momentum_buffer", momentum, rule.gradient());
  const size_t share = rule.add_coefficient(1 - momentum);

  const Expr direction = rule.prepared(
      [=](const Preparation& given) {
        const Tensor& gradient = given.gradient;
        MEZZO_CHECK_AS(ValueError, gradient.dim() == 2,
                       "Muon: a parameter must be a matrix, but one is ", gradient.shape());
        const auto look_ahead = [](Expr old, Expr g, Expr rate, Expr ahead) {
          const Expr average = old + rate * (g - old);
          return where(ahead, average + rate * (g - average), average);
        };
        const Tensor old = given.state("momentum_buffer", gradient.shape());
        const Tensor update = evaluate(
            formula(look_ahead, old, gradient, given.coefficients[share], nesterov), kBFloat16);
        const auto rows = static_cast<double>(gradient.size(0)),
                   columns = static_cast<double>(gradient.size(1));
        const double gain = like_adamw ? 0.2 * std::sqrt(std::max(rows, columns))
                                       : std::sqrt(std::max(1.0, rows / columns));
        return iteration.orthogonalized(update).to(old.dtype()) * gain;
      },
      {linear, cubic, quintic, iteration.eps, steps, nesterov ? 1.0 : 0.0, like_adamw ? 1.0 : 0.0});
  const Expr lr = learning_rate(options, rule);
  return rule.parameter() * (1 - lr * rule.coefficient(options.number("weight_decay"))) -
         lr * direction;
}

}  // namespace

Muon::Muon(const MuonOptions& options)
    : Optimizer(muon, {{"lr", options.lr},
                       {"weight_decay", options.weight_decay},
                       {"momentum", options.momentum},
                       {"nesterov", options.nesterov},
                       {"ns_coefficients", options.ns_coefficients},
                       {"eps", options.eps},
                       {"ns_steps", static_cast<double>(options.ns_steps)},
                       {"adjust_lr_fn", options.adjust_lr_fn}}) {}

}  // namespace mezzo::optim
