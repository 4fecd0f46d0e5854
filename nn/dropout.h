#pragma once

#include "mezzo/nn/layer.h"
#include "mezzo/ops/channel_dropout.h"
#include "mezzo/ops/random.h"

namespace mezzo::nn {

struct DropoutOptions {
  double p = 0.5;
  bool inplace = false;
};

template <Tensor (*kDrop)(const Tensor& x, double p, bool training, bool inplace)>
class DropoutLayer : public Layer {
 public:
  explicit DropoutLayer(const DropoutOptions& options) : options(options) {
    check_probability("dropout", options.p);
  }
  explicit DropoutLayer(double p = 0.5) : DropoutLayer(DropoutOptions{p}) {}

  Tensor forward(const Tensor& input) override {
    return kDrop(input, options.p, is_training(), options.inplace);
  }

  DropoutOptions options;
};

Tensor drop_elements(const Tensor& x, double p, bool training, bool inplace);

using Dropout = DropoutLayer<drop_elements>;
using Dropout1d = DropoutLayer<dropout1d>;
using Dropout2d = DropoutLayer<dropout2d>;
using Dropout3d = DropoutLayer<dropout3d>;

}  // namespace mezzo::nn
