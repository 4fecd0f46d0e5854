#pragma once

#include "mezzo/nn/layer.h"
#include "mezzo/nn/shape_in_braces.h"

namespace mezzo::nn {

/// A layer that may end with a learned scale, which starts at 1, and shift, which starts at 0.
class Norm : public Layer {
 public:
  virtual void reset_parameters();

  const Tensor& weight;
  const Tensor& bias;

 protected:
  Norm(const Shape& shape, bool has_weight, bool has_bias);
};

struct LayerNormOptions {
  ShapeInBraces normalized_shape;
  double eps = 1e-5;
  bool elementwise_affine = true, bias = true;
};

class LayerNorm : public Norm {
 public:
  explicit LayerNorm(const LayerNormOptions& options);
  explicit LayerNorm(int64_t features, double eps = 1e-5)
      : LayerNorm(LayerNormOptions{{features}, eps}) {}
  template <std::integral Number>
  explicit LayerNorm(std::initializer_list<Number> shape)
      : LayerNorm(LayerNormOptions{Shape(shape.begin(), shape.end())}) {}

  Tensor forward(const Tensor& input) override;

  LayerNormOptions options;
};

struct RMSNormOptions {
  ShapeInBraces normalized_shape;
  std::optional<double> eps;
  bool elementwise_affine = true;
};

class RMSNorm : public Norm {
 public:
  explicit RMSNorm(const RMSNormOptions& options);
  explicit RMSNorm(int64_t features) : RMSNorm(RMSNormOptions{{features}}) {}

  Tensor forward(const Tensor& input) override;

  RMSNormOptions options;
};

struct GroupNormOptions {
  int64_t num_groups = 1, num_channels = 0;
  double eps = 1e-5;
  bool affine = true;
};

class GroupNorm : public Norm {
 public:
  explicit GroupNorm(const GroupNormOptions& options);
  GroupNorm(int64_t num_groups, int64_t num_channels)
      : GroupNorm(GroupNormOptions{num_groups, num_channels}) {}

  Tensor forward(const Tensor& input) override;

  GroupNormOptions options;
};

template <bool kLearns>
struct TrackingNormOptions {
  int64_t num_features = 0;
  double eps = 1e-5;
  /// Without it, a batch norm's running statistics are plain averages over all batches.
  std::optional<double> momentum = 0.1;
  bool affine = kLearns, track_running_stats = kLearns;
};
using BatchNormOptions = TrackingNormOptions<true>;
using InstanceNormOptions = TrackingNormOptions<false>;

/// The tensors of a batch norm, any of which may be undefined.
struct BatchNormState {
  Tensor weight, bias, running_mean, running_var, num_batches_tracked;
};

/// All that a batch norm layer does with an input of any rank, its running statistics included.
Tensor batch_norm_layer(const Tensor& input, const BatchNormState& state,
                        const BatchNormOptions& options, bool training, bool synchronized);

/// A norm of channels that may keep running statistics for evaluation.
class TrackingNorm : public Norm {
 public:
  void reset_running_stats();
  void reset_parameters() override;
  bool shares_statistics() const override { return synchronized; }

  const Tensor& running_mean;
  const Tensor& running_var;
  const Tensor& num_batches_tracked;
  /// Whether a batch norm trains on the statistics of all its Peers; see SyncBatchNorm.
  bool synchronized = false;

 protected:
  TrackingNorm(int64_t features, bool affine, bool tracks);

  Tensor normalize(const Tensor& input, int dims, const BatchNormOptions& options);
  Tensor normalize(const Tensor& input, int dims, const InstanceNormOptions& options);
};

template <class Options, int kDims>
class TrackingNormNd : public TrackingNorm {
 public:
  explicit TrackingNormNd(const Options& options)
      : TrackingNorm(options.num_features, options.affine, options.track_running_stats),
        options(options) {}
  explicit TrackingNormNd(int64_t num_features) : TrackingNormNd(Options{num_features}) {}

  Tensor forward(const Tensor& input) override { return normalize(input, kDims, options); }

  Options options;
};

using BatchNorm1d = TrackingNormNd<BatchNormOptions, 1>;
using BatchNorm2d = TrackingNormNd<BatchNormOptions, 2>;
using BatchNorm3d = TrackingNormNd<BatchNormOptions, 3>;
using InstanceNorm1d = TrackingNormNd<InstanceNormOptions, 1>;
using InstanceNorm2d = TrackingNormNd<InstanceNormOptions, 2>;
using InstanceNorm3d = TrackingNormNd<InstanceNormOptions, 3>;

}  // namespace mezzo::nn
