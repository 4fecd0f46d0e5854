#include "mezzo/nn/norm.h"

#include "mezzo/core/copy.h"
#include "mezzo/core/map.h"
#include "mezzo/ops/channel_norm.h"
#include "mezzo/ops/row_norm.h"
#include "mezzo/ops/sync_batch_norm.h"
#include "mezzo/ops/view.h"

namespace mezzo::nn {
namespace {

Tensor empty_if(bool wanted, const Shape& shape, DType dtype = kFloat32) {
  return wanted ? empty(shape, dtype) : Tensor();
}

void fill_if_defined(const Tensor& x, Scalar value) {
  if (x.defined()) fill(x, value);
}

}  // namespace

Norm::Norm(const Shape& shape, bool has_weight, bool has_bias)
    : weight(register_parameter("weight", empty_if(has_weight, shape))),
      bias(register_parameter("bias", empty_if(has_bias, shape))) {
  Norm::reset_parameters();
}

void Norm::reset_parameters() {
  fill_if_defined(weight, 1);
  fill_if_defined(bias, 0);
}

LayerNorm::LayerNorm(const LayerNormOptions& options)
    : Norm(options.normalized_shape, options.elementwise_affine,
           options.elementwise_affine && options.bias),
      options(options) {}

Tensor LayerNorm::forward(const Tensor& input) try {
  return layer_norm(input, options.normalized_shape, weight, bias, options.eps);
} catch (Error& error) {
  add_path_to(error);
  throw;
}

RMSNorm::RMSNorm(const RMSNormOptions& options)
    : Norm(options.normalized_shape, options.elementwise_affine, false), options(options) {}

Tensor RMSNorm::forward(const Tensor& input) try {
  return rms_norm(input, options.normalized_shape, weight, options.eps);
} catch (Error& error) {
  add_path_to(error);
  throw;
}

GroupNorm::GroupNorm(const GroupNormOptions& options)
    : Norm({options.num_channels}, options.affine, options.affine), options(options) {
  MEZZO_CHECK_AS(ValueError,
                 options.num_groups > 0 && options.num_channels % options.num_groups == 0,
                 "GroupNorm: ", options.num_channels, " channels do not divide into ",
                 options.num_groups, " groups");
}

Tensor GroupNorm::forward(const Tensor& input) try {
  return group_norm(input, options.num_groups, weight, bias, options.eps);
} catch (Error& error) {
  add_path_to(error);
  throw;
}

Tensor batch_norm_layer(const Tensor& input, const BatchNormState& state,
                        const BatchNormOptions& options, bool training, bool synchronized) {
  const auto& [weight, bias, running_mean, running_var, num_batches_tracked] = state;
  RunningStatistics running;
  if (!training || options.track_running_stats)
    running = {running_mean, running_var, options.momentum.value_or(1)};
  if (training && options.track_running_stats && num_batches_tracked.defined()) {
    store(num_batches_tracked, formula([](Expr n) { return n + 1; }, num_batches_tracked));
    if (!options.momentum) running.batches = num_batches_tracked;
  }
  if (synchronized && training) {
    if (const auto peers = Peers::current() ? Peers::current() : Peers::world())
      return sync_batch_norm(input, running, weight, bias, options.eps, peers);
  }
  return batch_norm(input, running, weight, bias, training || !running_mean.defined(), options.eps);
}

TrackingNorm::TrackingNorm(int64_t features, bool affine, bool tracks)
    : Norm({features}, affine, affine),
      running_mean(register_buffer("running_mean", empty_if(tracks, {features}))),
      running_var(register_buffer("running_var", empty_if(tracks, {features}))),
      num_batches_tracked(register_buffer("num_batches_tracked", empty_if(tracks, {}, kInt64))) {
  reset_running_stats();
}

void TrackingNorm::reset_running_stats() {
  fill_if_defined(running_mean, 0);
  fill_if_defined(running_var, 1);
  fill_if_defined(num_batches_tracked, 0);
}

void TrackingNorm::reset_parameters() {
  reset_running_stats();
  Norm::reset_parameters();
}

Tensor TrackingNorm::normalize(const Tensor& input, int dims, const BatchNormOptions& options) try {
  MEZZO_CHECK_AS(ValueError, input.dim() == dims + 2 || (dims == 1 && input.dim() == 2),
                 "BatchNorm", dims, "d: expected ", dims == 1 ? "2 or " : "", dims + 2,
                 " dimensions, but the input is ", input.shape());
  return batch_norm_layer(input, {weight, bias, running_mean, running_var, num_batches_tracked},
                          options, is_training(), synchronized);
} catch (Error& error) {
  add_path_to(error);
  throw;
}

Tensor TrackingNorm::normalize(const Tensor& input, int dims,
                               const InstanceNormOptions& options) try {
  if (input.dim() == dims + 1) return select(normalize(unsqueeze(input, 0), dims, options), 0, 0);
  MEZZO_CHECK_AS(ValueError, input.dim() == dims + 2, "InstanceNorm", dims, "d: expected ",
                 dims + 1, " or ", dims + 2, " dimensions, but the input is ", input.shape());
  return instance_norm(input, {running_mean, running_var, options.momentum.value_or(0)}, weight,
                       bias, !options.track_running_stats || is_training(), options.eps);
} catch (Error& error) {
  add_path_to(error);
  throw;
}

}  // namespace mezzo::nn
