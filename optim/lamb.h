#pragma once

#include "mezzo/optim/optimizer.h"

namespace mezzo::optim {

struct LAMBOptions {
  double lr = 1e-3;
  std::array<double, 2> betas = {0.9, 0.999};
  double eps = 1e-6, weight_decay = 0.01;
  bool maximize = false;
};

/// AdamW whose step is scaled, for each parameter, to the norm of that parameter.
class LAMB : public Optimizer {
 public:
  /// Without parameters, for groups to be added.
  explicit LAMB(const LAMBOptions& options);
  explicit LAMB(Tensors params, const LAMBOptions& options = {}) : LAMB(options) {
    add_param_group({std::move(params)});
  }
};

}  // namespace mezzo::optim
