#pragma once

#include "mezzo/optim/optimizer.h"

namespace mezzo::optim {

struct AdagradOptions {
  double lr = 1e-2, lr_decay = 0, weight_decay = 0, initial_accumulator_value = 0, eps = 1e-10;
  bool maximize = false;
};

class Adagrad : public Optimizer {
 public:
  /// Without parameters, for groups to be added.
  explicit Adagrad(const AdagradOptions& options);
  explicit Adagrad(Tensors params, const AdagradOptions& options = {}) : Adagrad(options) {
    add_param_group({std::move(params)});
  }
  Adagrad(Tensors params, std::floating_point auto lr)
      : Adagrad(std::move(params), AdagradOptions{lr}) {}
};

}  // namespace mezzo::optim
