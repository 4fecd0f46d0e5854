#pragma once

#include "mezzo/nn/layer.h"
#include "mezzo/ops/convolution.h"

namespace mezzo::nn {

/// A Shape has an entry for each spatial axis, or one for all.
struct ConvOptions {
  int64_t in_channels = 0, out_channels = 0;
  Shape kernel_size, stride = {1};
  ConvPadding padding;
  Shape dilation = {1};
  int64_t groups = 1;
  bool bias = true;
  /// "zeros", or if the layer is not transposed, "reflect", "replicate" or "circular".
  std::string padding_mode = "zeros";
  /// For a transposed layer only.
  Shape output_padding = {0};
};

/// The options with an entry for each axis in every Shape, as the next two functions need them.
ConvOptions checked_conv_options(ConvOptions options, int axes, bool transposed);
/// The padding, as `pad` takes it.
Shape border_padding(const ConvOptions& options);
/// The output padding that gives a transposed layer this spatial or whole size.
Shape output_padding_for(const ConvOptions& options, const Shape& input, const Shape& output_size);

/// What all the convolution layers share. The weight is channels-last in memory, as kernels want
/// it, so that neither it nor its gradient is ever rearranged.
class Convolution : public Layer {
 public:
  void reset_parameters();
  Tensor forward(const Tensor& input) override { return convolve(input, weight, bias); }
  /// The layer's work with other parameters, such as a normalised weight.
  Tensor convolve(const Tensor& input, const Tensor& kernel, const Tensor& shift) const;
  /// For a transposed layer: chooses the output padding that gives this spatial or whole size.
  Tensor forward_to_size(const Tensor& input, const Shape& output_size) const;

  const int axes;
  const bool transposed;
  ConvOptions options;
  const Tensor& weight;
  const Tensor& bias;

 protected:
  Convolution(int axes, bool transposed, const ConvOptions& options);
};

template <int kAxes, bool kTransposed>
class Conv : public Convolution {
 public:
  explicit Conv(const ConvOptions& options) : Convolution(kAxes, kTransposed, options) {}
  Conv(int64_t in_channels, int64_t out_channels, int64_t kernel_size, int64_t stride = 1,
       int64_t padding = 0)
      : Conv(ConvOptions{in_channels, out_channels, {kernel_size}, {stride}, {padding}}) {}
};

using Conv1dOptions = ConvOptions;
using Conv2dOptions = ConvOptions;
using Conv3dOptions = ConvOptions;
using Conv1d = Conv<1, false>;
using Conv2d = Conv<2, false>;
using Conv3d = Conv<3, false>;
using ConvTranspose1d = Conv<1, true>;
using ConvTranspose2d = Conv<2, true>;
using ConvTranspose3d = Conv<3, true>;

}  // namespace mezzo::nn
