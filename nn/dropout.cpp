#include "mezzo/nn/dropout.h"

namespace mezzo::nn {

Tensor drop_elements(const Tensor& x, double p, bool training, bool inplace) {
  return inplace ? dropout_(x, p, training) : dropout(x, p, training);
}

}  // namespace mezzo::nn
