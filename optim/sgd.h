#pragma once

#include "mezzo/optim/optimizer.h"

namespace mezzo::optim {

struct SGDOptions {
  double lr = 1e-3, momentum = 0, dampening = 0, weight_decay = 0;
  bool nesterov = false, maximize = false;
};

class SGD : public Optimizer {
 public:
  /// Without parameters, for groups to be added.
  explicit SGD(const SGDOptions& options);
  explicit SGD(Tensors params, const SGDOptions& options = {}) : SGD(options) {
    add_param_group({std::move(params)});
  }
  SGD(Tensors params, std::floating_point auto lr) : SGD(std::move(params), SGDOptions{lr}) {}
};

}  // namespace mezzo::optim
