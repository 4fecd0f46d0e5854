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
  /// Optional, and not for a weight's gradient: what is stored in place of the result, which is its
  /// first operand. The others are numbers, or tensors with one element, one for each channel
  /// ([1, channels, 1, 1, 1], dense), or the layout of the result, with which they share no memory.
  Formula epilogue;

  template <class Self>
  static auto& result_of(Self& self, ConvolutionPass pass) {
    if (pass == ConvolutionPass::kOutput) return self.output;
    return pass == ConvolutionPass::kInputGradient ? self.input : self.weight;
  }
  Tensor& result(ConvolutionPass pass) { return result_of(*this, pass); }
  const Tensor& result(ConvolutionPass pass) const { return result_of(*this, pass); }

  bool has_epilogue() const { return epilogue.program != nullptr; }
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
    fields.read(epilogue);
    for (Tensor* x : {&input, &weight, &output}) {
      x == &result(kPass) ? fields.write(*x) : fields.read(*x);
    }
  }
};

using ConvolutionFamily =
    Family<Convolve<ConvolutionPass::kOutput>, Convolve<ConvolutionPass::kInputGradient>,
           Convolve<ConvolutionPass::kWeightGradient>>;

/// A service of backends on which an epilogue may cost a pass over memory of its own.
class EpilogueAdvice {
 public:
  virtual ~EpilogueAdvice() = default;
  /// Whether the fastest method, as timed when this problem ran, applies epilogues as it stores.
  virtual bool fuses(ConvolutionPass pass, const Convolution& convolution) = 0;
};

}  // namespace mezzo::prim
