#pragma once

#include "mezzo/optim/optimizer.h"

namespace mezzo::optim {

struct AdadeltaOptions {
  double lr = 1, rho = 0.9, eps = 1e-6, weight_decay = 0;
  bool maximize = false;
};

/// Scales each step by the ratio of recent steps to recent gradients (Zeiler, 2012).
class Adadelta : public Optimizer {
 public:
  /// Without parameters, for groups to be added.
  explicit Adadelta(const AdadeltaOptions& options);
  explicit Adadelta(Tensors params, const AdadeltaOptions& options = {}) : Adadelta(options) {
    add_param_group({std::move(params)});
  }
};

}  // namespace mezzo::optim
