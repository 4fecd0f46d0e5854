#pragma once

#include "mezzo/nn/layer.h"

namespace mezzo::nn {

struct LinearOptions {
  int64_t in_features = 0, out_features = 0;
  bool bias = true;
};

class Linear : public Layer {
 public:
  explicit Linear(const LinearOptions& options);
  Linear(int64_t in_features, int64_t out_features, bool bias = true)
      : Linear(LinearOptions{in_features, out_features, bias}) {}

  void reset_parameters();
  Tensor forward(const Tensor& input) override;

  LinearOptions options;
  const Tensor& weight;
  const Tensor& bias;
};

}  // namespace mezzo::nn
