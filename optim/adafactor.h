#pragma once

#include "mezzo/optim/optimizer.h"

namespace mezzo::optim {

struct AdafactorOptions {
  double lr = 1e-2, beta2_decay = -0.8;
  /// The least root mean squares of a gradient, by default the dtype's epsilon, and of a parameter.
  std::array<double, 2> eps = {Options::kUnset, 1e-3};
  /// The largest root mean square of an update.
  double d = 1;
  double weight_decay = 0;
  bool maximize = false;
};

/// Keeps the mean squares of a matrix's rows and columns only (Shazeer and Stern, 2018).
class Adafactor : public Optimizer {
 public:
  /// Without parameters, for groups to be added.
  explicit Adafactor(const AdafactorOptions& options);
  explicit Adafactor(Tensors params, const AdafactorOptions& options = {}) : Adafactor(options) {
    add_param_group({std::move(params)});
  }
};

}  // namespace mezzo::optim
