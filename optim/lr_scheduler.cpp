#include "mezzo/optim/lr_scheduler.h"

#include <cmath>

namespace mezzo::optim {

namespace {

void check_length(const char* schedule, int64_t steps) {
  MEZZO_CHECK_AS(ValueError, steps > 0, schedule, ": the number of steps must be positive, but is ",
                 steps);
}

void check_choice(const char* option, const std::string& value,
                  std::initializer_list<std::string_view> choices) {
  std::string all;
  for (const std::string_view choice : choices) all += concat(all.empty() ? "" : ", ", choice);
  MEZZO_CHECK_AS(ValueError, std::ranges::count(choices, value) > 0, option, " must be one of ",
                 all, ", but is '", value, "'");
}

double ratio(int64_t a, int64_t b) { return static_cast<double>(a) / static_cast<double>(b); }

void set_momentum(Options& options, double momentum) {
  if (options.values().contains("betas"))
    return options.set("betas", std::array{momentum, options.pair("betas")[1]});
  MEZZO_CHECK_AS(ValueError, options.values().contains("momentum"),
                 "cycle_momentum needs an optimizer that has momentum or betas");
  options.set("momentum", momentum);
}

}  // namespace

Schedule step_decay(int64_t step_size, double gamma) {
  check_length("step_decay", step_size);
  return [=](int64_t step) { return std::pow(gamma, step / step_size); };
}

Schedule multi_step_decay(std::vector<int64_t> milestones, double gamma) {
  return [milestones = std::move(milestones), gamma](int64_t step) {
    return std::pow(gamma, std::ranges::count_if(milestones, [=](int64_t i) { return i <= step; }));
  };
}

Schedule exponential_decay(double gamma) { return step_decay(1, gamma); }

Schedule linear_ramp(double start_factor, double end_factor, int64_t total_iters) {
  check_length("linear_ramp", total_iters);
  return [=](int64_t step) { return curves::linear(start_factor, end_factor, step, total_iters); };
}

Schedule polynomial_decay(int64_t total_iters, double power) {
  check_length("polynomial_decay", total_iters);
  return [=](int64_t step) { return curves::polynomial(step, total_iters, power); };
}

Schedule cosine_decay(int64_t t_max, double end_factor) {
  check_length("cosine_decay", t_max);
  return [=](int64_t step) { return curves::cosine(1, end_factor, ratio(step, t_max)); };
}

Schedule cosine_restarts(int64_t t_0, int64_t t_mult, double end_factor) {
  check_length("cosine_restarts", std::min(t_0, t_mult));
  return [=](int64_t step) {
    const auto [position, length] = curves::within_period(step, t_0, t_mult);
    return curves::cosine(1, end_factor, position / length);
  };
}

Schedule warm_up(int64_t steps, Schedule after) {
  return [steps, after = std::move(after)](int64_t step) {
    return step < steps ? ratio(step, steps) * after(0) : after(step - steps);
  };
}

Schedule in_sequence(std::vector<Schedule> parts, std::vector<int64_t> milestones) {
  MEZZO_CHECK_AS(ValueError,
                 parts.size() == milestones.size() + 1 && std::ranges::is_sorted(milestones),
                 "in_sequence: ", parts.size(), " schedules need one milestone fewer, in order");
  return [parts = std::move(parts), milestones = std::move(milestones)](int64_t step) {
    const auto passed = std::ranges::upper_bound(milestones, step) - milestones.begin();
    return parts[passed](step - (passed > 0 ? milestones[passed - 1] : 0));
  };
}

LRScheduler::Curve LRScheduler::chained(Schedule schedule, double floor) {
  const auto rate = [schedule = std::move(schedule), floor](int64_t step, double initial_lr) {
    return floor + (initial_lr - floor) * schedule(step);
  };
  return {rate, true};
}

LRScheduler::LRScheduler(Optimizer& optimizer, Schedule schedule, int64_t last_epoch)
    : LRScheduler(optimizer, Curve{chained(std::move(schedule)).rate}, last_epoch) {}

LRScheduler::LRScheduler(Optimizer& optimizer, Curve curve, int64_t last_epoch)
    : optimizer_(optimizer), curve_(std::move(curve)), last_epoch_(last_epoch) {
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
    const double current = options.number("lr");
    // In the group, as in PyTorch, so that the optimizer's state dict carries it.
    options.complete({{"initial_lr", current}});
    const double initial = options.number("initial_lr");
    const double expected =
        curve_.chains && last_epoch_ > 0 ? curve_.rate(last_epoch_ - 1, initial) : initial;
    const double others = curve_.chains && expected != 0 ? current / expected : 1;
    options.set("lr", curve_.rate(last_epoch_, initial) * others);
    if (curve_.momentum) set_momentum(options, curve_.momentum(last_epoch_));
  }
}

std::vector<double> LRScheduler::get_last_lr() const {
  std::vector<double> rates(optimizer_.group_count());
  for (size_t i = 0; i < rates.size(); ++i) rates[i] = optimizer_.lr(i);
  return rates;
}

io::Value LRScheduler::state_dict() const { return io::Dict{{"last_epoch", last_epoch_}}; }

void LRScheduler::load_state_dict(const io::Value& saved) {
  last_epoch_ = saved["last_epoch"].as<int64_t>();
}

LRScheduler::Curve CyclicLR::curve_of(const CyclicLROptions& options) {
  check_choice("CyclicLR: mode", options.mode, {"triangular", "triangular2", "exp_range"});
  check_length("CyclicLR", std::min(options.step_size_up, options.step_size_down.value_or(1)));
  const auto between = [options](double start, double end, int64_t step) {
    const int64_t up = options.step_size_up, length = up + options.step_size_down.value_or(up);
    const auto [height, number] = curves::triangle(step, length, ratio(up, length));
    const double scale = curves::triangle_scale(options.mode, options.gamma,
                                                options.mode == "exp_range" ? step : number);
    return std::lerp(start, end, height * scale);
  };
  Curve curve{[=](int64_t step, double /*initial_lr*/) {
    return between(options.base_lr, options.max_lr, step);
  }};
  if (options.cycle_momentum)
    curve.momentum = std::bind_front(between, options.max_momentum, options.base_momentum);
  return curve;
}

LRScheduler::Curve OneCycleLR::curve_of(const OneCycleLROptions& options) {
  check_length("OneCycleLR", options.total_steps);
  check_choice("OneCycleLR: anneal_strategy", options.anneal_strategy, {"cos", "linear"});
  MEZZO_CHECK_AS(ValueError, options.pct_start >= 0 && options.pct_start <= 1,
                 "OneCycleLR: pct_start must be from 0 to 1, but is ", options.pct_start);
  const auto ends =
      curves::one_cycle_ends(options.total_steps, options.pct_start, options.three_phase);
  const auto through = [options, ends](double first, double peak, double last, int64_t step) {
    MEZZO_CHECK_AS(ValueError, step <= options.total_steps, "OneCycleLR took ", step,
                   " steps, but total_steps is ", options.total_steps);
    const std::array corners = {first, peak, options.three_phase ? first : last, last};
    const auto [phase, done] = curves::within_phase(step, ends, options.anneal_strategy == "cos");
    // A linear schedule would pass zero in the step after its last.
    return std::max(std::lerp(corners[phase], corners[phase + 1], done), 0.0);
  };
  const double first = options.max_lr / options.div_factor;
  Curve curve{[=](int64_t step, double /*initial_lr*/) {
    return through(first, options.max_lr, first / options.final_div_factor, step);
  }};
  if (options.cycle_momentum) {
    curve.momentum =
        std::bind_front(through, options.max_momentum, options.base_momentum, options.max_momentum);
  }
  return curve;
}

ReduceLROnPlateau::ReduceLROnPlateau(Optimizer& optimizer, ReduceLROnPlateauOptions options)
    : optimizer_(optimizer), options_(std::move(options)) {
  check_choice("ReduceLROnPlateau: mode", options_.mode, {"min", "max"});
  check_choice("ReduceLROnPlateau: threshold_mode", options_.threshold_mode, {"rel", "abs"});
  MEZZO_CHECK_AS(ValueError, options_.factor < 1,
                 "ReduceLROnPlateau: factor must be below 1, but is ", options_.factor);
  if (options_.mode == "max") state_.best = -state_.best;
}

void ReduceLROnPlateau::step(double metric) {
  const curves::PlateauRule rule{options_.mode == "max", options_.threshold_mode == "rel",
                                 options_.threshold, static_cast<double>(options_.patience),
                                 options_.cooldown};
  if (!curves::has_plateaued(rule, state_, metric)) return;
  for (size_t i = 0; i < optimizer_.group_count(); ++i) {
    optimizer_.group(i).options.set(
        "lr", curves::reduced(optimizer_.lr(i), options_.factor, options_.min_lr, options_.eps));
  }
}

io::Value ReduceLROnPlateau::state_dict() const {
  return io::Dict{{"best", state_.best},
                  {"num_bad_epochs", state_.num_bad_epochs},
                  {"cooldown_counter", state_.cooldown_counter}};
}

void ReduceLROnPlateau::load_state_dict(const io::Value& saved) {
  state_ = {saved["best"].number(), saved["num_bad_epochs"].as<int64_t>(),
            saved["cooldown_counter"].as<int64_t>()};
}

}  // namespace mezzo::optim
