#pragma once

#include "mezzo/core/fields.h"
#include "mezzo/core/primitives/volume.h"

namespace mezzo::prim {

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
  /// Whether it has several channels, and filters each by itself.
  bool is_depthwise() const {
    return geometry.groups > 1 && input.size(1) == geometry.groups &&
           output.size(1) == geometry.groups;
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

using ConvolutionFamily =
    Family<Convolve<ConvolutionPass::kOutput>, Convolve<ConvolutionPass::kInputGradient>,
           Convolve<ConvolutionPass::kWeightGradient>>;

}  // namespace mezzo::prim
