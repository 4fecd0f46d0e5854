#pragma once

#include "mezzo/optim/optimizer.h"

namespace mezzo::optim {

struct AdamaxOptions {
  double lr = 2e-3;
  std::array<double, 2> betas = {0.9, 0.999};
  double eps = 1e-8, weight_decay = 0;
  bool maximize = false;
};

/// Adam with the largest recent gradient in place of the root mean square (Kingma and Ba, 2015).
class Adamax : public Optimizer {
 public:
  /// Without parameters, for groups to be added.
  explicit Adamax(const AdamaxOptions& options);
  explicit Adamax(Tensors params, const AdamaxOptions& options = {}) : Adamax(options) {
    add_param_group({std::move(params)});
  }
};

}  // namespace mezzo::optim
