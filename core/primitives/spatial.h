#pragma once

#include "mezzo/core/fields.h"

/// Work on volumes: tensors of [batch, channels, depth, height, width]. An image or a sequence is a
/// volume whose leading axes have size 1.
namespace mezzo::prim {

inline constexpr int kVolumeAxes = 3;

/// Each Shape has an entry for each axis. Padding is with zeros, at both ends.
struct ConvolutionGeometry {
  Shape stride, padding, dilation;
  int64_t groups = 1;
};

/// Names the tensor that is computed from the other two.
enum class ConvolutionPass : uint8_t { kOutput, kInputGradient, kWeightGradient };

/// The tensors of output = input * weight, or their gradients. They are dense, channels-last, not
/// empty and of one dtype, except that a weight gradient may be float32 for 16-bit operands.
struct Convolution {
  Tensor input, weight, output;
  ConvolutionGeometry geometry;
  bool allow_tf32 = false;

  template <class Self>
  static auto& result_of(Self& self, ConvolutionPass pass) {
    if (pass == ConvolutionPass::kOutput) return self.output;
    return pass == ConvolutionPass::kInputGradient ? self.input : self.weight;
  }
  Tensor& result(ConvolutionPass pass) { return result_of(*this, pass); }
  const Tensor& result(ConvolutionPass pass) const { return result_of(*this, pass); }

  int64_t multiplications() const { return output.numel() * (weight.numel() / weight.size(0)); }
  /// Whether each position of the output reads just the same position of the input.
  bool is_pointwise() const {
    return weight.numel() == weight.size(0) * weight.size(1) && geometry.stride == Shape{1, 1, 1} &&
           geometry.padding == Shape{0, 0, 0};
  }
};

template <ConvolutionPass kPass>
struct Convolve : Convolution {
  static constexpr const char* kName =
      std::array{"convolution", "convolution_input_gradient",
                 "convolution_weight_gradient"}[static_cast<size_t>(kPass)];

  void visit(Fields& fields) {
    fields.settings(geometry.stride, geometry.padding, geometry.dilation, geometry.groups,
                    allow_tf32);
    for (Tensor* x : {&input, &weight, &output}) {
      x == &result(kPass) ? fields.write(*x) : fields.read(*x);
    }
  }
};

/// Which positions of the input a position `o` of the output reads, along one axis. The default
/// reads `o` alone.
struct Window {
  enum class Kind : uint8_t {
    /// `size` positions from o stride - padding on, `dilation` apart, less those outside.
    kSliding,
    /// All that overlap the o-th of as many equal parts as the output has positions.
    kAdaptive,
    /// Interpolation from 1, 2 or 4 positions around o scale, with the edges repeated.
    kNearest,
    kLinear,
    kCubic
  };

  Kind kind = Kind::kSliding;
  int64_t size = 1, stride = 1, padding = 0, dilation = 1;
  /// Whether padding counts towards the size by which an average divides.
  bool counts_padding = true;
  double scale = 1;
  /// Whether `scale` relates the centres of the positions, rather than their indices.
  bool centred = false;

  bool interpolates() const { return kind >= Kind::kNearest; }
  void visit(Fields& fields) const {
    fields.settings(kind, size, stride, padding, dilation, counts_padding, scale, centred);
  }
};

using Windows = std::array<Window, kVolumeAxes>;

/// Averages or interpolates over each window. Both volumes have one dtype.
struct Resample {
  static constexpr const char* kName = "resample";
  Windows windows;
  Tensor source, target;
  /// Unless it is 0, this divides each sum in place of the window's size.
  int64_t divisor = 0;
  /// Applies the transposed map: `source` is the output's gradient, and `target` the input's.
  bool backward = false;

  void visit(Fields& fields) {
    for (const Window& window : windows) window.visit(fields);
    fields.settings(divisor, backward);
    fields.read(source);
    fields.write(target);
  }
};

/// The largest value of each sliding or adaptive window. The first of equals wins, or the last NaN.
struct MaxPool {
  static constexpr const char* kName = "max_pool";
  Windows windows;
  Tensor source, target;
  /// int32 or int64, laid out like the output: each maximum's row-major position in its volume.
  /// Optional in the forward pass.
  Tensor positions;
  /// Reads `positions`: `source` is the output's gradient, and `target` the input's.
  bool backward = false;

  void visit(Fields& fields) {
    for (const Window& window : windows) window.visit(fields);
    fields.settings(backward);
    fields.read(source);
    fields.write(target);
    backward ? fields.read(positions) : fields.write(positions);
  }
};

using SpatialFamily =
    Family<Convolve<ConvolutionPass::kOutput>, Convolve<ConvolutionPass::kInputGradient>,
           Convolve<ConvolutionPass::kWeightGradient>, Resample, MaxPool>;

}  // namespace mezzo::prim
