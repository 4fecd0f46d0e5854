#pragma once

#include "mezzo/io/value.h"
#include "mezzo/optim/curves.h"
#include "mezzo/optim/optimizer.h"

namespace mezzo::optim {

/// The share of the initial learning rate to use after a number of steps.
using Schedule = std::function<double(int64_t step)>;

/// The curves of the schedulers below, for `LRScheduler` and for combining.
Schedule step_decay(int64_t step_size, double gamma = 0.1);
Schedule multi_step_decay(std::vector<int64_t> milestones, double gamma = 0.1);
Schedule exponential_decay(double gamma);
Schedule linear_ramp(double start_factor, double end_factor, int64_t total_iters);
Schedule polynomial_decay(int64_t total_iters, double power = 1);
Schedule cosine_decay(int64_t t_max, double end_factor = 0);
/// Half cosines, of which each is `t_mult` times as long as the one before.
Schedule cosine_restarts(int64_t t_0, int64_t t_mult = 1, double end_factor = 0);
/// Rises linearly from 0 for `steps` steps, then follows `after` from its start.
Schedule warm_up(int64_t steps, Schedule after);
/// One after another, each from its start, changing at the milestones: PyTorch's SequentialLR.
Schedule in_sequence(std::vector<Schedule> parts, std::vector<int64_t> milestones);

/// Sets the learning rates of an optimizer, which must outlive it.
class LRScheduler {
 public:
  /// Each rate is the initial one times `schedule`. To resume, load the optimizer's state first,
  /// and pass the saved `last_epoch()`; or restore both with a `RunState`.
  LRScheduler(Optimizer& optimizer, Schedule schedule, int64_t last_epoch = 0);

  void step();
  int64_t last_epoch() const { return last_epoch_; }
  std::vector<double> get_last_lr() const;

  /// The rates themselves are part of the optimizer's state.
  io::Value state_dict() const;
  void load_state_dict(const io::Value& saved);

 protected:
  struct Curve {
    std::function<double(int64_t step, double initial_lr)> rate;
    /// Whether a change that others have made to a rate carries over, as a factor.
    bool chains = false;
    /// Optional: the momentum, or the first beta.
    Schedule momentum;
  };
  /// `schedule`, ending at `floor` where it would at 0.
  static Curve chained(Schedule schedule, double floor = 0);
  LRScheduler(Optimizer& optimizer, Curve curve, int64_t last_epoch = 0);

 private:
  void apply();

  Optimizer& optimizer_;
  Curve curve_;
  int64_t last_epoch_;
};

using LambdaLR = LRScheduler;

struct StepLR : LRScheduler {
  StepLR(Optimizer& optimizer, int64_t step_size, double gamma = 0.1)
      : LRScheduler(optimizer, chained(step_decay(step_size, gamma))) {}
};
struct MultiStepLR : LRScheduler {
  MultiStepLR(Optimizer& optimizer, std::vector<int64_t> milestones, double gamma = 0.1)
      : LRScheduler(optimizer, chained(multi_step_decay(std::move(milestones), gamma))) {}
};
struct ExponentialLR : LRScheduler {
  ExponentialLR(Optimizer& optimizer, double gamma)
      : LRScheduler(optimizer, chained(exponential_decay(gamma))) {}
};
struct ConstantLR : LRScheduler {
  explicit ConstantLR(Optimizer& optimizer, double factor = 1. / 3, int64_t total_iters = 5)
      : LRScheduler(optimizer,
                    chained([=](int64_t step) { return step < total_iters ? factor : 1; })) {}
};
struct LinearLR : LRScheduler {
  explicit LinearLR(Optimizer& optimizer, double start_factor = 1. / 3, double end_factor = 1,
                    int64_t total_iters = 5)
      : LRScheduler(optimizer, chained(linear_ramp(start_factor, end_factor, total_iters))) {}
};
struct PolynomialLR : LRScheduler {
  explicit PolynomialLR(Optimizer& optimizer, int64_t total_iters = 5, double power = 1)
      : LRScheduler(optimizer, chained(polynomial_decay(total_iters, power))) {}
};
struct CosineAnnealingLR : LRScheduler {
  CosineAnnealingLR(Optimizer& optimizer, int64_t t_max, double eta_min = 0)
      : LRScheduler(optimizer, chained(cosine_decay(t_max), eta_min)) {}
};
struct CosineAnnealingWarmRestarts : LRScheduler {
  CosineAnnealingWarmRestarts(Optimizer& optimizer, int64_t t_0, int64_t t_mult = 1,
                              double eta_min = 0)
      : LRScheduler(optimizer, Curve{chained(cosine_restarts(t_0, t_mult), eta_min).rate}) {}
};

struct CyclicLROptions {
  double base_lr = 0, max_lr = 0;
  int64_t step_size_up = 2000;
  std::optional<int64_t> step_size_down;
  /// "triangular", "triangular2" or "exp_range".
  std::string mode = "triangular";
  double gamma = 1;
  bool cycle_momentum = true;
  double base_momentum = 0.8, max_momentum = 0.9;
};
class CyclicLR : public LRScheduler {
 public:
  CyclicLR(Optimizer& optimizer, const CyclicLROptions& options)
      : LRScheduler(optimizer, curve_of(options)) {}

 private:
  static Curve curve_of(const CyclicLROptions& options);
};

struct OneCycleLROptions {
  double max_lr = 0;
  int64_t total_steps = 0;
  double pct_start = 0.3;
  /// "cos" or "linear".
  std::string anneal_strategy = "cos";
  bool cycle_momentum = true;
  double base_momentum = 0.85, max_momentum = 0.95, div_factor = 25, final_div_factor = 1e4;
  bool three_phase = false;
};
class OneCycleLR : public LRScheduler {
 public:
  OneCycleLR(Optimizer& optimizer, const OneCycleLROptions& options)
      : LRScheduler(optimizer, curve_of(options)) {}

 private:
  static Curve curve_of(const OneCycleLROptions& options);
};

struct ReduceLROnPlateauOptions {
  /// "min" or "max".
  std::string mode = "min";
  double factor = 0.1;
  int64_t patience = 10;
  double threshold = 1e-4;
  /// "rel" or "abs".
  std::string threshold_mode = "rel";
  int64_t cooldown = 0;
  double min_lr = 0, eps = 1e-8;
};
/// Multiplies the rates by `factor` once a metric has not improved for over `patience` steps.
class ReduceLROnPlateau {
 public:
  explicit ReduceLROnPlateau(Optimizer& optimizer, ReduceLROnPlateauOptions options = {});

  void step(double metric);
  io::Value state_dict() const;
  void load_state_dict(const io::Value& saved);

 private:
  Optimizer& optimizer_;
  ReduceLROnPlateauOptions options_;
  curves::PlateauState state_;
};

}  // namespace mezzo::optim
