#pragma once

#include "mezzo/optim/optimizer.h"

namespace mezzo::optim {

struct AdamOptions {
  double lr = 1e-3;
  std::array<double, 2> betas = {0.9, 0.999};
  double eps = 1e-8;
  /// By default 0 for Adam and 0.01 for AdamW.
  std::optional<double> weight_decay;
  bool amsgrad = false, maximize = false;
  /// Off in the recipe with which BERT was first trained.
  bool bias_correction = true;
};

class Adam : public Optimizer {
 public:
  /// Without parameters, for groups to be added.
  explicit Adam(const AdamOptions& options) : Adam(options, /*decoupled=*/false) {}
  explicit Adam(Tensors params, const AdamOptions& options = {}) : Adam(options) {
    add_param_group({std::move(params)});
  }
  Adam(Tensors params, std::floating_point auto lr) : Adam(std::move(params), AdamOptions{lr}) {}

 protected:
  Adam(const AdamOptions& options, bool decoupled);
};

/// Adam whose weight decay shrinks the parameter itself, not its gradient.
class AdamW : public Adam {
 public:
  explicit AdamW(const AdamOptions& options) : Adam(options, /*decoupled=*/true) {}
  explicit AdamW(Tensors params, const AdamOptions& options = {}) : AdamW(options) {
    add_param_group({std::move(params)});
  }
  AdamW(Tensors params, std::floating_point auto lr) : AdamW(std::move(params), AdamOptions{lr}) {}
};

}  // namespace mezzo::optim
