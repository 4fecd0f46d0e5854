#include "mezzo/optim/lr_scheduler.h"

#include <cmath>
#include <numbers>

namespace mezzo::optim {

namespace {

void check_length(const char* schedule, int64_t steps) {
  MEZZO_CHECK_AS(ValueError, steps > 0, schedule, ": the number of steps must be positive, but is ",
                 steps);
}

double ratio(int64_t a, int64_t b) { return static_cast<double>(a) / static_cast<double>(b); }

}  // namespace

Schedule step_decay(int64_t step_size, double gamma) {
  check_length("step_decay", step_size);
  return [=](int64_t step) { return std::pow(gamma, step / step_size); };
}

Schedule exponential_decay(double gamma) { return step_decay(1, gamma); }

Schedule linear_ramp(double start_factor, double end_factor, int64_t total_iters) {
  check_length("linear_ramp", total_iters);
  return [=](int64_t step) {
    return std::lerp(start_factor, end_factor, std::min(ratio(step, total_iters), 1.0));
  };
}

Schedule cosine_decay(int64_t t_max, double end_factor) {
  check_length("cosine_decay", t_max);
  return [=](int64_t step) {
    return std::lerp(end_factor, 1.0, (1 + std::cos(std::numbers::pi * ratio(step, t_max))) / 2);
  };
}

Schedule warm_up(int64_t steps, Schedule after) {
  return [steps, after = std::move(after)](int64_t step) {
    return step < steps ? ratio(step, steps) * after(0) : after(step - steps);
  };
}

LRScheduler::LRScheduler(Optimizer& optimizer, Schedule schedule, int64_t last_epoch)
    : optimizer_(optimizer), schedule_(std::move(schedule)), last_epoch_(last_epoch) {
  MEZZO_CHECK_AS(ValueError, last_epoch >= 0, "LRScheduler: last_epoch counts the steps taken, ",
                 "but is ", last_epoch);
  apply();
}

void LRScheduler::step() {
  ++last_epoch_;
  apply();
}

void LRScheduler::apply() {
  for (size_t i = 0; i < optimizer_.group_count(); ++i) {
    Options& options = optimizer_.group(i).options;
    // In the group, as in PyTorch, so that the optimizer's state dict carries it.
    options.complete({{"initial_lr", options.number("lr")}});
    options.set("lr", options.number("initial_lr") * schedule_(last_epoch_));
  }
}

}  // namespace mezzo::optim
