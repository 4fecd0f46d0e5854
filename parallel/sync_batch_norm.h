#pragma once

#include "mezzo/nn/norm.h"

namespace mezzo::parallel {

/// A batch norm of any number of dimensions whose training statistics are those of the whole batch:
/// across the replicas or ranks of the wrapper that calls it, or else across the default group.
class SyncBatchNorm : public nn::TrackingNorm {
 public:
  explicit SyncBatchNorm(const nn::BatchNormOptions& options)
      : TrackingNorm(options.num_features, options.affine, options.track_running_stats),
        options(options) {
    synchronized = true;
  }
  explicit SyncBatchNorm(int64_t num_features)
      : SyncBatchNorm(nn::BatchNormOptions{num_features}) {}

  Tensor forward(const Tensor& input) override {
    return normalize(input, std::max(input.dim() - 2, 1), options);
  }

  nn::BatchNormOptions options;
};

/// Makes every batch norm in `module` behave as a SyncBatchNorm.
inline void convert_sync_batchnorm(nn::Module& module) {
  module.apply([](nn::Module& layer) {
    if (dynamic_cast<nn::BatchNorm1d*>(&layer) != nullptr ||
        dynamic_cast<nn::BatchNorm2d*>(&layer) != nullptr ||
        dynamic_cast<nn::BatchNorm3d*>(&layer) != nullptr)
      static_cast<nn::TrackingNorm&>(layer).synchronized = true;
  });
  invalidate_recordings();
}

}  // namespace mezzo::parallel
