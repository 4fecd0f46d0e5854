#pragma once

#include "mezzo/optim/optimizer.h"

namespace mezzo::optim {

struct RAdamOptions {
  double lr = 1e-3;
  std::array<double, 2> betas = {0.9, 0.999};
  double eps = 1e-8, weight_decay = 0;
  bool decoupled_weight_decay = false, maximize = false;
};

/// Adam that adapts its rate only once the variance is known well enough (Liu et al., 2020).
class RAdam : public Optimizer {
 public:
  /// Without parameters, for groups to be added.
  explicit RAdam(const RAdamOptions& options);
  explicit RAdam(Tensors params, const RAdamOptions& options = {}) : RAdam(options) {
    add_param_group({std::move(params)});
  }
};

}  // namespace mezzo::optim
