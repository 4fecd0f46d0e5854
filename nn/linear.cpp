#include "mezzo/nn/linear.h"

#include <cmath>

#include "mezzo/ops/matmul.h"
#include "mezzo/ops/random.h"

namespace mezzo::nn {

Linear::Linear(const LinearOptions& options)
    : options(options),
      weight(register_parameter("weight", empty({options.out_features, options.in_features}))),
      bias(register_parameter("bias", options.bias ? empty({options.out_features}) : Tensor())) {
  reset_parameters();
}

void Linear::reset_parameters() {
  const double bound = options.in_features > 0 ? 1 / std::sqrt(options.in_features) : 0;
  uniform_(weight.detach(), -bound, bound);
  if (bias.defined()) uniform_(bias.detach(), -bound, bound);
}

Tensor Linear::forward(const Tensor& input) { return linear(input, weight, bias); }

}  // namespace mezzo::nn
