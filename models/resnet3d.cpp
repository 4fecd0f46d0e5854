#include "mezzo/models/resnet3d.h"

#include "mezzo/nn/init.h"
#include "mezzo/ops/activation.h"
#include "mezzo/ops/arithmetic.h"
#include "mezzo/ops/pooling.h"

namespace mezzo::models {
namespace {

constexpr int64_t kStemWidth = 64, kStages = 4;

const ResNet3dOptions& checked(const ResNet3dOptions& options) {
  const int64_t depth = options.depth, groups = options.groups;
  MEZZO_CHECK_AS(ValueError, depth == 18 || depth == 34 || depth == 50 || depth == 101,
                 "ResNet3d: the depth must be 18, 34, 50 or 101, but is ", depth);
  MEZZO_CHECK_AS(
      ValueError, groups == 1 || (groups > 1 && depth >= 50 && 128 % groups == 0),
      "ResNet3d: groups must be 1, or divide 128 at a depth of 50 or 101, but there are ", groups,
      " at a depth of ", depth);
  MEZZO_CHECK_AS(ValueError, options.num_classes > 0 && options.in_channels > 0,
                 "ResNet3d: num_classes and in_channels must be positive, but are ",
                 options.num_classes, " and ", options.in_channels);
  return options;
}

bool has_bottlenecks(const ResNet3dOptions& options) { return options.depth >= 50; }

int64_t width_after(const ResNet3dOptions& options, int64_t stage) {
  return (kStemWidth << stage) * (has_bottlenecks(options) ? 4 : 1);
}

struct Step {
  int64_t width, size;
  Shape stride = {1};
  int64_t groups = 1;
};

std::shared_ptr<nn::Conv3d> convolution(int64_t inputs, const Step& step) {
  auto made = std::make_shared<nn::Conv3d>(nn::ConvOptions{
      inputs, step.width, {step.size}, step.stride, {step.size / 2}, {1}, step.groups, false});
  nn::init::kaiming_normal_(made->weight, 0, "fan_out", "relu");
  return made;
}

/// Convolutions, each with its norm, whose result is added to their input.
class Block : public nn::Layer {
 public:
  Block(int64_t inputs, const std::vector<Step>& steps, int64_t stride) {
    int64_t width = inputs;
    for (const Step& step : steps) {
      const size_t number = convolutions_.size() + 1;
      convolutions_.push_back(register_module(concat("conv", number), convolution(width, step)));
      width = step.width;
      norms_.push_back(add<nn::BatchNorm3d>(concat("bn", number), width));
    }
    if (width == inputs && stride == 1) return;
    downsample_ = add<nn::Sequential>("downsample");
    (*downsample_)
        ->append(convolution(inputs, {width, 1, {stride}}))
        .append<nn::BatchNorm3d>(width);
  }

  Tensor forward(const Tensor& input) override {
    Tensor x = norms_[0](convolutions_[0](input));
    for (size_t i = 1; i < norms_.size(); ++i) x = norms_[i](convolutions_[i](relu(x)));
    return relu(x + (downsample_ ? (*downsample_)(input) : input));
  }

 private:
  std::vector<nn::Child<nn::Conv3d>> convolutions_;
  std::vector<nn::Child<nn::BatchNorm3d>> norms_;
  std::optional<nn::Child<nn::Sequential>> downsample_;
};

std::shared_ptr<nn::Sequential> stage_of(const ResNet3dOptions& options, int64_t stage) {
  const std::array<int64_t, kStages> blocks = {3, 4, options.depth == 101 ? 23 : 6, 3};
  const int64_t outputs = width_after(options, stage);
  const int64_t middle = (kStemWidth << stage) * (options.groups > 1 ? 2 : 1);
  int64_t inputs = stage == 0 ? kStemWidth : width_after(options, stage - 1);
  auto layers = std::make_shared<nn::Sequential>();
  for (int64_t i = 0; i < (options.depth == 18 ? 2 : blocks.at(stage)); ++i) {
    const int64_t stride = stage > 0 && i == 0 ? 2 : 1;
    const Step spatial{middle, 3, {stride}, options.groups};
    layers->append<Block>(std::exchange(inputs, outputs),
                          has_bottlenecks(options)
                              ? std::vector<Step>{{middle, 1}, spatial, {outputs, 1}}
                              : std::vector<Step>{spatial, {outputs, 3}},
                          stride);
  }
  return layers;
}

Step stem_of(const ResNet3dOptions& options) {
  return options.small_input ? Step{kStemWidth, 3} : Step{kStemWidth, 7, {1, 2, 2}};
}

}  // namespace

ResNet3d::ResNet3d(const ResNet3dOptions& options)
    : options(checked(options)),
      conv1(register_module("conv1", convolution(options.in_channels, stem_of(options)))),
      bn1(add<nn::BatchNorm3d>("bn1", kStemWidth)),
      layer1(register_module("layer1", stage_of(options, 0))),
      layer2(register_module("layer2", stage_of(options, 1))),
      layer3(register_module("layer3", stage_of(options, 2))),
      layer4(register_module("layer4", stage_of(options, 3))),
      fc(add<nn::Linear>("fc", width_after(options, kStages - 1), options.num_classes)) {}

Tensor ResNet3d::forward(const Tensor& volumes) {
  MEZZO_CHECK(volumes.dim() == 5,
              "ResNet3d: expected [batch, channels, depth, height, width], but the input is ",
              volumes.shape());
  Tensor x = relu(bn1(conv1(volumes)));
  if (!options.small_input) x = max_pool3d(x, {{3}, Shape{2}, {1}});
  return fc(layer4(layer3(layer2(layer1(x)))).mean({2, 3, 4}));
}

}  // namespace mezzo::models
