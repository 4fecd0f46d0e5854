#pragma once

#include "mezzo/nn/layer.h"

namespace mezzo::nn {

struct DropoutOptions {
  double p = 0.5;
  bool inplace = false;
};

class Dropout : public Layer {
 public:
  explicit Dropout(const DropoutOptions& options);
  explicit Dropout(double p = 0.5) : Dropout(DropoutOptions{p}) {}

  Tensor forward(const Tensor& input) override;

  DropoutOptions options;
};

}  // namespace mezzo::nn
