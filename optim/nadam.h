#pragma once

#include "mezzo/optim/optimizer.h"

namespace mezzo::optim {

struct NAdamOptions {
  double lr = 2e-3;
  std::array<double, 2> betas = {0.9, 0.999};
  double eps = 1e-8, weight_decay = 0, momentum_decay = 4e-3;
  bool decoupled_weight_decay = false, maximize = false;
};

/// Adam with Nesterov's momentum (Dozat, 2016).
class NAdam : public Optimizer {
 public:
  /// Without parameters, for groups to be added.
  explicit NAdam(const NAdamOptions& options);
  explicit NAdam(Tensors params, const NAdamOptions& options = {}) : NAdam(options) {
    add_param_group({std::move(params)});
  }
};

}  // namespace mezzo::optim
