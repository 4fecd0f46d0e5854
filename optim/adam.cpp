#include "mezzo/optim/adam.h"

#include "mezzo/optim/terms.h"

namespace mezzo::optim {

namespace {

Expr adam(const Options& options, UpdateRule& rule) {
  const Expr lr = learning_rate(options, rule);
  const auto [p, g] = with_weight_decay(options, rule, lr);
  return p - lr * adam_direction(options, rule, g, options.flag("amsgrad"),
                                 options.flag("bias_correction"));
}

}  // namespace

Adam::Adam(const AdamOptions& options, bool decoupled)
    : Optimizer(adam, {{"lr", options.lr},
                       {"betas", options.betas},
                       {"eps", options.eps},
                       {"weight_decay", options.weight_decay.value_or(decoupled ? 0.01 : 0)},
                       {"amsgrad", options.amsgrad},
                       {"maximize", options.maximize},
                       {"bias_correction", options.bias_correction},
                       {"decoupled_weight_decay", decoupled}}) {}

}  // namespace mezzo::optim
