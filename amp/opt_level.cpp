#include "mezzo/amp/opt_level.h"

#include "mezzo/autograd/engine.h"
#include "mezzo/autograd/hooks.h"
#include "mezzo/core/copy.h"
#include "mezzo/core/dispatch.h"
#include "mezzo/core/map.h"

namespace mezzo::amp {
namespace {

int level_of(const InitializeOptions& options) {
  const std::string& name = options.opt_level;
  MEZZO_CHECK_AS(ValueError, name.size() == 2 && name[0] == 'O' && name[1] >= '0' && name[1] <= '3',
                 "initialize: opt_level must be O0, O1, O2 or O3, with the letter O, but is '",
                 name, "'");
  MEZZO_CHECK_AS(ValueError, is_half(options.dtype),
                 "initialize: the dtype must be float16 or bfloat16, but is ", options.dtype);
  return name[1] - '0';
}

Policy policy_of(const InitializeOptions& options) {
  const int level = level_of(options);
  Rules overrides;
  for (const auto& [op, rule] : declared_rules()) {
    if (level >= 2 && rule != Rule::kLow && rule != Rule::kFollow) overrides[op] = Rule::kFollow;
  }
  return {level == 0 ? kFloat32 : options.dtype, std::move(overrides)};
}

GradScalerOptions scaling_of(const InitializeOptions& options) {
  if (options.loss_scale) {
    return {.init_scale = *options.loss_scale,
            .enabled = *options.loss_scale != 1,
            .min_scale = *options.loss_scale,
            .max_scale = *options.loss_scale};
  }
  const int level = level_of(options);
  const bool needed = options.dtype == kFloat16 && (level == 1 || level == 2);
  return {.init_scale = std::max(std::min(GradScalerOptions().init_scale, options.max_loss_scale),
                                 options.min_loss_scale),
          .enabled = needed || options.force_dynamic_scale,
          .min_scale = options.min_loss_scale,
          .max_scale = options.max_loss_scale};
}

constexpr auto kSum = [](Expr a, Expr b) { return a + b; };

}  // namespace

MixedPrecision::MixedPrecision(const InitializeOptions& options) : policy_(policy_of(options)) {
  MEZZO_CHECK_AS(ValueError, options.num_losses > 0, "initialize: num_losses must be positive");
  if (level_of(options) >= 2) input_dtype_ = options.dtype;
  if (level_of(options) == 3) parameter_dtype_ = options.dtype;
  for (int64_t i = 0; i < options.num_losses; ++i) scalers_.emplace_back(scaling_of(options));
}

GradScaler& MixedPrecision::scaler(int64_t loss_id) {
  MEZZO_CHECK_AS(IndexError, loss_id >= 0 && loss_id < std::ssize(scalers_), "scale_loss: loss_id ",
                 loss_id, " is out of range for num_losses = ", scalers_.size());
  return scalers_[loss_id];
}

Tensor MixedPrecision::begin_backward(const Tensor& loss, const std::vector<Steppable*>& optimizers,
                                      int64_t loss_id) {
  GradScaler& own = scaler(loss_id);
  Tensor scaled = own.scale(loss);
  if (!own.options().enabled) return scaled;
  // Earlier gradients carry no scale, so they must not meet the new ones until those are unscaled.
  for (const Steppable* optimizer : optimizers) {
    for (const Tensor& parameter : optimizer->parameters()) {
      if (!parameter.grad().defined()) continue;
      // A view of a bucket would be overwritten by the coming pass.
      const bool in_bucket = autograd::gradient_sink_of(parameter) != nullptr;
      set_aside_.emplace_back(parameter, in_bucket ? copy_of(parameter.grad()) : parameter.grad());
      parameter.set_grad({});
    }
  }
  return scaled;
}

void MixedPrecision::end_backward(const std::vector<Steppable*>& optimizers, int64_t loss_id,
                                  bool succeeded) {
  GradScaler& own = scaler(loss_id);
  if (!own.options().enabled) return;
  if (succeeded) {
    for (Steppable* optimizer : optimizers) {
      const Tensor found = own.unscale_(*optimizer);
      Tensor& overflow = overflows_[optimizer];
      overflow = overflow.defined() ? map(kSum, overflow, found) : found;
    }
    own.update();
  }
  prim::MapEach sums;
  for (const auto& [parameter, earlier] : std::exchange(set_aside_, {})) {
    if (succeeded && parameter.grad().defined())
      sums.maps.push_back({formula(kSum, earlier, parameter.grad()), {earlier}});
    parameter.set_grad(earlier);
  }
  dispatch(std::move(sums));
}

void MixedPrecision::backward(const Tensor& loss, const std::vector<Steppable*>& optimizers,
                              int64_t loss_id) {
  const Tensor scaled = begin_backward(loss, optimizers, loss_id);
  try {
    autograd::backward({scaled});
  } catch (...) {
    end_backward(optimizers, loss_id, /*succeeded=*/false);
    throw;
  }
  end_backward(optimizers, loss_id);
}

void MixedPrecision::step(Steppable& optimizer) {
  optimizer.step_unless(std::exchange(overflows_[&optimizer], {}));
}

}  // namespace mezzo::amp
