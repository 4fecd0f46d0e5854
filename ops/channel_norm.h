#pragma once

#include "mezzo/core/tensor.h"

/// Norms of [batch, channels, ...] tensors. They calculate in at least float32, and keep the
/// input's dtype and memory order. Parameters are optional, and may have any floating-point dtype.
namespace mezzo {

/// Moving averages of each channel's statistics. A channel whose new values are not finite, or do
/// not fit the buffers' dtype, keeps its old ones.
struct RunningStatistics {
  /// Both or neither.
  Tensor mean, variance;
  double momentum = 0.1;
  /// An optional count, which divides the momentum on the device.
  Tensor batches;
};

class Op;
/// Raises unless `x` and the defined `vectors`, of one entry for each channel, suit a norm.
void check_channel_norm(const Op& op, const Tensor& x, std::initializer_list<Tensor> vectors);
/// Moves the averages towards a batch's mean and unbiased variance.
void follow_batch(const RunningStatistics& running, const Tensor& mean, const Tensor& variance);

/// While training, uses the batch's statistics and updates `running`; otherwise uses `running`.
Tensor batch_norm(const Tensor& x, const RunningStatistics& running, const Tensor& weight = {},
                  const Tensor& bias = {}, bool training = false, double eps = 1e-5);
Tensor instance_norm(const Tensor& x, const RunningStatistics& running = {},
                     const Tensor& weight = {}, const Tensor& bias = {},
                     bool use_input_stats = true, double eps = 1e-5);
Tensor group_norm(const Tensor& x, int64_t groups, const Tensor& weight = {},
                  const Tensor& bias = {}, double eps = 1e-5);

}  // namespace mezzo
