#pragma once

#include "mezzo/optim/optimizer.h"

namespace mezzo::optim {

/// The share of the initial learning rate to use after a number of steps.
using Schedule = std::function<double(int64_t step)>;

/// The curves of PyTorch's StepLR, ExponentialLR, LinearLR and CosineAnnealingLR.
Schedule step_decay(int64_t step_size, double gamma = 0.1);
Schedule exponential_decay(double gamma);
Schedule linear_ramp(double start_factor, double end_factor, int64_t total_iters);
Schedule cosine_decay(int64_t t_max, double end_factor = 0);
/// Rises linearly from 0 for `steps` steps, then follows `after` from its start.
Schedule warm_up(int64_t steps, Schedule after);

/// Sets the learning rates of an optimizer, which must outlive it.
class LRScheduler {
 public:
  /// To resume, load the optimizer's state first, and pass the saved `last_epoch()`.
  LRScheduler(Optimizer& optimizer, Schedule schedule, int64_t last_epoch = 0);

  void step();
  int64_t last_epoch() const { return last_epoch_; }

 private:
  void apply();

  Optimizer& optimizer_;
  Schedule schedule_;
  int64_t last_epoch_;
};

}  // namespace mezzo::optim
