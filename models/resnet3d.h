#pragma once

#include "mezzo/nn/convolution.h"
#include "mezzo/nn/linear.h"
#include "mezzo/nn/norm.h"
#include "mezzo/nn/sequential.h"

namespace mezzo::models {

struct ResNet3dOptions {
  /// 18, 34, 50 or 101.
  int64_t depth = 18;
  int64_t num_classes = 400, in_channels = 3;
  /// Above 1, a ResNeXt, whose grouped convolutions are twice as wide. It needs a depth of 50 or
  /// 101; ResNeXt-101 has 32 groups.
  int64_t groups = 1;
  /// For inputs of about 32 a side: a 3x3x3 first layer that keeps the size, and no pool.
  bool small_input = false;
};

/// The 3D residual networks of Hara, Kataoka and Satoh (2018, arXiv 1711.09577).
class ResNet3d : public nn::Layer {
 public:
  explicit ResNet3d(const ResNet3dOptions& options = {});

  /// From [batch, in_channels, depth, height, width], of any size, to logits [batch, num_classes].
  Tensor forward(const Tensor& volumes) override;

  ResNet3dOptions options;
  nn::Child<nn::Conv3d> conv1;
  nn::Child<nn::BatchNorm3d> bn1;
  nn::Child<nn::Sequential> layer1, layer2, layer3, layer4;
  nn::Child<nn::Linear> fc;
};

}  // namespace mezzo::models
