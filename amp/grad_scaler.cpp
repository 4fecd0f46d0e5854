#include "mezzo/amp/grad_scaler.h"

#include "mezzo/autograd/higher_order.h"
#include "mezzo/autograd/tape.h"
#include "mezzo/core/copy.h"
#include "mezzo/core/dispatch.h"
#include "mezzo/core/map.h"
#include "mezzo/core/origin.h"
#include "mezzo/core/recorder.h"
#include "mezzo/core/shards.h"

namespace mezzo::amp {
namespace {

Tensor product(const Tensor& x, const Tensor& factor) {
  return evaluate(formula([](Expr a, Expr b) { return a * b; }, x, factor),
                  promote_types(x.dtype(), kFloat32));
}

/// What `unscale_` has found lasts until `update`, so a skipped step has to do both.
class RoundWatch : public HostState {
 public:
  explicit RoundWatch(std::shared_ptr<const bool> is_open) : is_open_(std::move(is_open)) {
    check();
  }

  void finish() override { check(); }
  bool holds() const override { return !*is_open_; }

 private:
  void check() const {
    if (*is_open_) forbid_skipping("shares a round of its GradScaler with other code");
  }

  std::shared_ptr<const bool> is_open_;
};

void set_round(const std::shared_ptr<bool>& is_open, bool value) {
  if (Recorder* recorder = Recorder::current()) recorder->watch<RoundWatch>(is_open.get(), is_open);
  *is_open = value;
}

}  // namespace

Tensors Steppable::gradients() const {
  Tensors all;
  for (const Tensor& parameter : parameters()) {
    if (parameter.grad().defined()) all.push_back(parameter.grad());
  }
  return all;
}

GradScaler::GradScaler(const GradScalerOptions& options) : initial_{options.init_scale} {
  set_options(options);
}

void GradScaler::set_options(const GradScalerOptions& options) {
  MEZZO_CHECK_AS(ValueError, options.growth_factor > 1,
                 "GradScaler: growth_factor must be above 1");
  MEZZO_CHECK_AS(ValueError, options.backoff_factor > 0 && options.backoff_factor < 1,
                 "GradScaler: backoff_factor must be between 0 and 1");
  MEZZO_CHECK_AS(ValueError, options.growth_interval > 0,
                 "GradScaler: growth_interval must be positive");
  MEZZO_CHECK_AS(ValueError, options.min_scale > 0 && options.init_scale > 0,
                 "GradScaler: init_scale and min_scale must be positive");
  MEZZO_CHECK_AS(ValueError, options.init_scale <= options.max_scale,
                 "GradScaler: init_scale must not be above max_scale");
  options_ = options;
  options_.min_scale = std::min(options.min_scale, options.init_scale);
  if (scale_.defined()) invalidate_recordings();
}

void GradScaler::ensure_state(Device device) {
  if (scale_.defined()) return;
  scale_ = empty({}, kFloat32, device);
  for (Tensor* count : {&growth_tracker_, &skips_, &skips_at_floor_})
    *count = empty({}, kInt64, device);
  set_state(initial_);
}

Tensor GradScaler::scale(const Tensor& loss) {
  if (!options_.enabled) return loss;
  ensure_state(loss.device());
  const auto scaled = [scale = save(scale_)](const Tensor& x) { return product(x, scale.get()); };
  return record(kOpName, scaled(loss), {loss}, autograd::linear_backward(scaled, scaled));
}

GradScaler::Check& GradScaler::check_of(Steppable& optimizer) {
  set_round(is_round_open_, true);
  for (auto& [owner, check] : checks_) {
    if (owner == &optimizer) return check;
  }
  return checks_.emplace_back(&optimizer, Check{}).second;
}

Tensor GradScaler::unscale_(Steppable& optimizer) {
  if (!options_.enabled) return {};
  const ActivityScope activity(Activity::kUpdate, "GradScaler.unscale_");
  MEZZO_CHECK(scale_.defined(), "GradScaler: call scale(loss).backward() before unscale_ or step");
  const Tensors gradients = optimizer.gradients();
  for (const Tensor& gradient : gradients) {
    MEZZO_CHECK(gradient.dtype() != kFloat16, "GradScaler: float16 gradients would underflow when ",
                "unscaled; keep parameters in float32, and use autocast");
  }
  Check& check = check_of(optimizer);
  MEZZO_CHECK(!check.overflow.defined(),
              "GradScaler: unscale_ or step was already called for this optimizer; call update()");
  check.overflow = empty({}, kFloat32, scale_.device());
  const auto unscale = [](Expr gradient, Expr scale) {
    const Expr unscaled = gradient * (1 / scale);
    return std::array{unscaled, !isfinite(unscaled)};
  };
  prim::MapEach each{.total = check.overflow};
  for (const Tensor& gradient : gradients) {
    each.maps.push_back({formula(unscale, gradient, scale_), {gradient}});
  }
  dispatch(std::move(each));
  if (!shards_are_used()) return check.overflow;
  for (const HeldTogether& held : gradients_by_holders(optimizer.parameters())) {
    if (held.shard) held.shard->holders->sum(check.overflow);
  }
  return check.overflow;
}

void GradScaler::step(Steppable& optimizer) {
  if (!options_.enabled) return optimizer.step_unless({});
  if (!check_of(optimizer).overflow.defined()) unscale_(optimizer);
  Check& check = check_of(optimizer);
  MEZZO_CHECK(!std::exchange(check.stepped, true),
              "GradScaler: step was already called for this optimizer; call update()");
  optimizer.step_unless(check.overflow);
}

void GradScaler::update() {
  if (!options_.enabled) return;
  const ActivityScope activity(Activity::kUpdate, "GradScaler.update");
  set_round(is_round_open_, false);
  Tensor overflow;
  for (const auto& [owner, check] : std::exchange(checks_, {})) {
    if (!check.overflow.defined()) continue;
    overflow = overflow.defined()
                   ? map([](Expr a, Expr b) { return a + b; }, overflow, check.overflow)
                   : check.overflow;
  }
  MEZZO_CHECK(overflow.defined(), "GradScaler: call step before update");

  const auto adjust = [](Expr overflows, Expr scale, Expr clean, Expr skips, Expr at_floor,
                         Expr growth, Expr backoff, Expr interval, Expr least, Expr most) {
    const Expr skipped = overflows != 0, grows = clean + 1 >= interval;
    const Expr grown = where(grows, minimum(scale * growth, most), scale);
    const Expr stuck = where(skipped && scale <= least, at_floor + 1, 0);
    const Expr hopeless = stuck >= kMostSkipsAtFloor;
    return std::array{where(skipped, maximum(scale * backoff, least), grown),
                      where(skipped || grows, 0, clean + 1), skips + skipped,
                      where(hopeless, 0, stuck), !hopeless};
  };
  const Tensor curable = empty({}, kBool, scale_.device());
  store({scale_, growth_tracker_, skips_, skips_at_floor_, curable},
        formula(adjust, overflow, scale_, growth_tracker_, skips_, skips_at_floor_,
                options_.growth_factor, options_.backoff_factor, options_.growth_interval,
                options_.min_scale, options_.max_scale));
  dispatch(prim::Assert{curable,
                        "GradScaler: every recent step was skipped, with the scale at its minimum; "
                        "loss scaling cannot cure this, and amp.find_overflow() names the source"});
}

GradScalerState GradScaler::state() const {
  if (!scale_.defined()) return initial_;
  return {scale_.item<double>(), growth_tracker_.item<int64_t>(), skips_.item<int64_t>(),
          skips_at_floor_.item<int64_t>()};
}

void GradScaler::set_state(const GradScalerState& state) {
  MEZZO_CHECK_AS(ValueError, state.scale > 0, "GradScaler: the scale must be positive, but is ",
                 state.scale);
  initial_ = state;
  if (!scale_.defined()) return;
  fill(scale_, state.scale);
  fill(growth_tracker_, state.growth_tracker);
  fill(skips_, state.skipped_steps);
  fill(skips_at_floor_, state.skips_at_floor);
}

}  // namespace mezzo::amp
