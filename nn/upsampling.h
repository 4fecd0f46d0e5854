#pragma once

#include "mezzo/nn/layer.h"
#include "mezzo/ops/interpolate.h"

namespace mezzo::nn {

class Upsample : public Layer {
 public:
  explicit Upsample(InterpolateOptions options) : options(std::move(options)) {}

  Tensor forward(const Tensor& input) override { return interpolate(input, options); }

  InterpolateOptions options;
};

class UpsamplingNearest2d : public Upsample {
 public:
  explicit UpsamplingNearest2d(const InterpolateOptions& options)
      : Upsample({options.size, options.scale_factor, "nearest"}) {}
};

/// Aligns the corners.
class UpsamplingBilinear2d : public Upsample {
 public:
  explicit UpsamplingBilinear2d(const InterpolateOptions& options)
      : Upsample({options.size, options.scale_factor, "bilinear", true}) {}
};

struct PixelShuffleOptions {
  int64_t factor = 1;
};

template <Tensor (*kShuffle)(const Tensor&, int64_t)>
class Shuffle : public Layer {
 public:
  explicit Shuffle(const PixelShuffleOptions& options) : options(options) {}
  explicit Shuffle(int64_t factor) : options{factor} {}

  Tensor forward(const Tensor& input) override { return kShuffle(input, options.factor); }

  PixelShuffleOptions options;
};

using PixelShuffle = Shuffle<pixel_shuffle>;
using PixelUnshuffle = Shuffle<pixel_unshuffle>;

}  // namespace mezzo::nn
