#include "mezzo/nn/dropout.h"

#include "mezzo/ops/random.h"

namespace mezzo::nn {

Dropout::Dropout(const DropoutOptions& options) : options(options) {
  check_probability("dropout", options.p);
}

Tensor Dropout::forward(const Tensor& input) {
  return options.inplace ? dropout_(input, options.p, is_training())
                         : dropout(input, options.p, is_training());
}

}  // namespace mezzo::nn
