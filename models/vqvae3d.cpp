#include "mezzo/models/vqvae3d.h"

#include <cmath>

#include "mezzo/nn/convolution.h"
#include "mezzo/nn/init.h"
#include "mezzo/ops/activation.h"
#include "mezzo/ops/arithmetic.h"
#include "mezzo/ops/creation.h"
#include "mezzo/ops/join.h"
#include "mezzo/ops/pad.h"
#include "mezzo/ops/pooling.h"
#include "mezzo/ops/view.h"

namespace mezzo::models {
namespace {

constexpr int64_t kCoarsestStep = 64;
/// The residual blocks of the whole model, by which Fixup scales each.
constexpr double kBlocks = 19;

enum class Resize : uint8_t { kHalve, kKeep, kDouble };

/// Averages each voxel with those before it, against the checkerboard that strides leave.
Tensor blur(const Tensor& x) { return avg_pool3d(pad(x, {1, 0, 1, 0, 1, 0}), {{2}, Shape{1}}); }

/// Turns each eight channels into a cube of two voxels a side.
Tensor shuffle_voxels(const Tensor& x) {
  const Tensor cubes = unflatten(x, 1, {-1, 2, 2, 2}).permute({0, 1, 5, 2, 6, 3, 7, 4});
  return cubes.reshape({x.size(0), x.size(1) / 8, 2 * x.size(2), 2 * x.size(3), 2 * x.size(4)});
}

/// He's initialisation, times `scale`.
std::shared_ptr<nn::Convolution> convolution(int64_t inputs, int64_t outputs, Resize resize,
                                             double scale) {
  const bool doubles = resize == Resize::kDouble;
  const nn::ConvOptions options{
      inputs, outputs, {doubles ? 4 : 3}, {resize == Resize::kKeep ? 1 : 2}, {1}, {1}, 1, false};
  std::shared_ptr<nn::Convolution> made;
  if (doubles) {
    made = std::make_shared<nn::ConvTranspose3d>(options);
  } else {
    made = std::make_shared<nn::Conv3d>(options);
  }
  // Of a transposed kernel's 64 taps, 8 reach each output.
  const auto fan_in = static_cast<double>(inputs * (doubles ? 8 : 27));
  nn::init::normal_(made->weight, 0, scale * std::sqrt(2 / fan_in));
  return made;
}

/// Unlike a vector of one element, a scalar does not widen the float16 volume that it meets.
Tensor scalar(const Tensor& parameter) { return parameter.view({}); }

class FixupBlock : public nn::Layer {
 public:
  FixupBlock(int64_t inputs, int64_t outputs, Resize resize)
      : first_(
            register_module("first", convolution(inputs, outputs, resize, 1 / std::sqrt(kBlocks)))),
        skip_(register_module("skip", convolution(inputs, outputs, resize, 1))),
        second_(register_module("second", convolution(outputs, outputs, Resize::kKeep, 0))) {}

  Tensor forward(const Tensor& input) override {
    const Tensor x = input + scalar(shift0_);
    const Tensor y = second_(blur(leaky_relu(first_(x) + scalar(shift1_))) + scalar(shift2_));
    return leaky_relu(y * scalar(gain_) + scalar(shift3_) + blur(skip_(x)));
  }

 private:
  nn::Child<nn::Convolution> first_, skip_, second_;
  const Tensor& shift0_ = register_parameter("shift0", zeros({1}));
  const Tensor& shift1_ = register_parameter("shift1", zeros({1}));
  const Tensor& shift2_ = register_parameter("shift2", zeros({1}));
  const Tensor& shift3_ = register_parameter("shift3", zeros({1}));
  const Tensor& gain_ = register_parameter("gain", ones({1}));
};

/// Adds a block from each of `widths` to the next.
std::shared_ptr<nn::Sequential> chain(
    Resize resize, const Shape& widths,
    std::shared_ptr<nn::Sequential> layers = std::make_shared<nn::Sequential>()) {
  for (int i = 1; i < widths.size(); ++i)
    layers->append<FixupBlock>(widths[i - 1], widths[i], resize);
  return layers;
}

const VqVae3dOptions& checked(const VqVae3dOptions& options) {
  MEZZO_CHECK_AS(ValueError, options.in_channels > 0,
                 "VqVae3d: in_channels must be positive, but is ", options.in_channels);
  return options;
}

}  // namespace

VqVae3d::Level::Level(int64_t inputs, int64_t width, const VqVae3dOptions& options)
    : narrow(register_module<nn::Layer>(
          "narrow", std::make_shared<FixupBlock>(inputs, width, Resize::kKeep))),
      quantizer(add<nn::VectorQuantizer>(
          "quantizer",
          nn::VectorQuantizerOptions{options.num_codes, width, options.decay,
                                     options.commitment_cost, options.restart_below})) {}

VqVae3d::VqVae3d(const VqVae3dOptions& options)
    : options(checked(options)),
      encode2(register_module("encode2", chain(Resize::kHalve, {4, 8, 16},
                                               chain(Resize::kKeep, {options.in_channels, 4})))),
      encode4(register_module("encode4", chain(Resize::kHalve, {16, 32, 64}))),
      encode6(register_module("encode6", chain(Resize::kHalve, {64, 128, 256}))),
      code6(add<Level>("code6", 256, 32, options)),
      code4(add<Level>("code4", 64 + 8, 8, options)),
      code2(add<Level>("code2", 16 + 2, 2, options)),
      hint4(register_module("hint4", chain(Resize::kDouble, {32, 16, 8}))),
      hint2(register_module("hint2", chain(Resize::kDouble, {8, 4, 2}))),
      decode6(register_module("decode6", chain(Resize::kDouble, {32, 128, 64}))),
      decode4(register_module("decode4", chain(Resize::kDouble, {64 + 8, 32, 16}))),
      decode2(register_module("decode2", chain(Resize::kDouble, {16 + 2, 8}))) {
  // Fixup starts the last layer at zero too.
  const auto last = std::make_shared<nn::Conv3d>(8, 8 * options.in_channels, 3, 1, 1);
  for (const Tensor& parameter : last->parameters()) nn::init::zeros_(parameter);
  decode2->append(last);
}

VqVaeResult VqVae3d::forward(const Tensor& volumes) {
  MEZZO_CHECK(volumes.dim() == 5 && volumes.size(1) == options.in_channels,
              "VqVae3d: expected [batch, ", options.in_channels,
              ", depth, height, width], but the input is ", volumes.shape());
  Shape margins;
  for (int d = 4; d >= 2; --d) {
    margins.push_back(0);
    margins.push_back(round_up(volumes.size(d), kCoarsestStep) - volumes.size(d));
  }
  const bool fits = margins == Shape::filled(margins.size(), 0);

  const Tensor e2 = encode2(fits ? volumes : pad(volumes, margins)), e4 = encode4(e2);
  const nn::Quantized q6 = code6(encode6(e4));
  const nn::Quantized q4 = code4(cat({e4, hint4(q6.output)}, 1));
  const nn::Quantized q2 = code2(cat({e2, hint2(q4.output)}, 1));
  const Tensor coarse = decode4(cat({decode6(q6.output), q4.output}, 1));
  Tensor whole = blur(shuffle_voxels(decode2(cat({coarse, q2.output}, 1))));
  for (int d = 2; d < 5 && !fits; ++d) whole = whole.narrow(d, 0, volumes.size(d));
  return {whole, q6.loss + q4.loss + q2.loss, stack({q6.perplexity, q4.perplexity, q2.perplexity})};
}

}  // namespace mezzo::models
