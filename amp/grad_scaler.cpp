#include "mezzo/amp/grad_scaler.h"

#include "mezzo/autograd/tape.h"
#include "mezzo/core/copy.h"
#include "mezzo/core/dispatch.h"
#include "mezzo/core/map.h"

namespace mezzo::amp {
namespace {

Tensor product(const Tensor& x, const Tensor& factor) {
  return evaluate(formula([](Expr a, Expr b) { return a * b; }, x, factor),
                  promote_types(x.dtype(), kFloat32));
}

}  // namespace

GradScaler::GradScaler(const GradScalerOptions& options) : options_(options) {
  MEZZO_CHECK_AS(ValueError, options.growth_factor > 1,
                 "GradScaler: growth_factor must be above 1");
  MEZZO_CHECK_AS(ValueError, options.backoff_factor > 0 && options.backoff_factor < 1,
                 "GradScaler: backoff_factor must be between 0 and 1");
  MEZZO_CHECK_AS(ValueError, options.growth_interval > 0,
                 "GradScaler: growth_interval must be positive");
  MEZZO_CHECK_AS(ValueError, options.min_scale > 0 && options.init_scale > 0,
                 "GradScaler: init_scale and min_scale must be positive");
  options_.min_scale = std::min(options.min_scale, options.init_scale);
}

void GradScaler::ensure_state(Device device) {
  if (scale_.defined()) return;
  scale_ = filled({}, options_.init_scale, kFloat32, device);
  growth_tracker_ = filled({}, initial_growth_tracker_, kInt64, device);
  skips_ = filled({}, 0, kInt64, device);
  skips_at_floor_ = filled({}, 0, kInt64, device);
}

Tensor GradScaler::scale(const Tensor& loss) {
  if (!options_.enabled) return loss;
  ensure_state(loss.device());
  return record("scale_loss", product(loss, scale_), {loss},
                [scale = save(scale_)](const Tensor& grad) { return product(grad, scale.get()); });
}

GradScaler::Check& GradScaler::check_of(Steppable& optimizer) {
  for (auto& [owner, check] : checks_) {
    if (owner == &optimizer) return check;
  }
  return checks_.emplace_back(&optimizer, Check{}).second;
}

void GradScaler::unscale_(Steppable& optimizer) {
  if (!options_.enabled) return;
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
  Tensor overflow;
  for (const auto& [owner, check] : std::exchange(checks_, {})) {
    if (!check.overflow.defined()) continue;
    overflow = overflow.defined()
                   ? map([](Expr a, Expr b) { return a + b; }, overflow, check.overflow)
                   : check.overflow;
  }
  MEZZO_CHECK(overflow.defined(), "GradScaler: call step before update");

  const auto adjust = [](Expr overflows, Expr scale, Expr clean, Expr skips, Expr at_floor,
                         Expr growth, Expr backoff, Expr interval, Expr least) {
    const Expr skipped = overflows != 0, grows = clean + 1 >= interval;
    const Expr grown = where(grows && scale * growth < 3e38, scale * growth, scale);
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
                options_.min_scale));
  dispatch(
      prim::Assert{curable,
                   "GradScaler: every recent step was skipped, with the scale at its minimum; "
                   "loss scaling cannot cure this, as the loss or its gradient is not finite"});
}

double GradScaler::get_scale() const {
  if (!options_.enabled) return 1;
  return scale_.defined() ? scale_.item<double>() : options_.init_scale;
}

int64_t GradScaler::growth_tracker() const {
  return scale_.defined() ? growth_tracker_.item<int64_t>() : initial_growth_tracker_;
}

int64_t GradScaler::skipped_steps() const { return scale_.defined() ? skips_.item<int64_t>() : 0; }

void GradScaler::set_state(double scale, int64_t growth_tracker) {
  MEZZO_CHECK_AS(ValueError, scale > 0, "GradScaler: the scale must be positive, but is ", scale);
  options_.init_scale = scale;
  initial_growth_tracker_ = growth_tracker;
  if (!scale_.defined()) return;
  fill(scale_, scale);
  fill(growth_tracker_, growth_tracker);
}

}  // namespace mezzo::amp
