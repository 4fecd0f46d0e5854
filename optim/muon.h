#pragma once

#include "mezzo/optim/optimizer.h"

namespace mezzo::optim {

struct MuonOptions {
  double lr = 1e-3, weight_decay = 0.1, momentum = 0.95;
  bool nesterov = true;
  /// Of the Newton-Schulz iteration.
  std::array<double, 3> ns_coefficients = {3.4445, -4.7750, 2.0315};
  double eps = 1e-7;
  int64_t ns_steps = 5;
  /// How the rate follows a matrix's shape: "original", or "match_rms_adamw".
  std::string adjust_lr_fn = "original";
};

/// Momentum that is made nearly orthogonal, for matrices only (Jordan et al., 2024).
class Muon : public Optimizer {
 public:
  /// Without parameters, for groups to be added.
  explicit Muon(const MuonOptions& options);
  explicit Muon(Tensors params, const MuonOptions& options = {}) : Muon(options) {
    add_param_group({std::move(params)});
  }
};

}  // namespace mezzo::optim
