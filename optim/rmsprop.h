#pragma once

#include "mezzo/optim/optimizer.h"

namespace mezzo::optim {

struct RMSpropOptions {
  double lr = 1e-2, alpha = 0.99, eps = 1e-8, weight_decay = 0, momentum = 0;
  bool centered = false, maximize = false;
};

class RMSprop : public Optimizer {
 public:
  /// Without parameters, for groups to be added.
  explicit RMSprop(const RMSpropOptions& options);
  explicit RMSprop(Tensors params, const RMSpropOptions& options = {}) : RMSprop(options) {
    add_param_group({std::move(params)});
  }
  RMSprop(Tensors params, std::floating_point auto lr)
      : RMSprop(std::move(params), RMSpropOptions{lr}) {}
};

}  // namespace mezzo::optim
