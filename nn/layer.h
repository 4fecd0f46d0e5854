#pragma once

#include "mezzo/nn/module.h"

namespace mezzo::nn {

/// A module from one tensor to one tensor.
class Layer : public Module {
 public:
  virtual Tensor forward(const Tensor& input) = 0;
  Tensor operator()(const Tensor& input) { return call(*this, input); }
};

}  // namespace mezzo::nn
