#include "mezzo/nn/linear.h"

#include "mezzo/nn/init.h"
#include "mezzo/ops/matmul.h"

namespace mezzo::nn {

Linear::Linear(const LinearOptions& options)
    : options(options),
      weight(register_parameter("weight", empty({options.out_features, options.in_features}))),
      bias(register_parameter("bias", options.bias ? empty({options.out_features}) : Tensor())) {
  reset_parameters();
}

void Linear::reset_parameters() { init::affine_layer_(weight, bias); }

Tensor Linear::forward(const Tensor& input) try {
  return linear(input, weight, bias);
} catch (Error& error) {
  add_path_to(error);
  throw;
}

}  // namespace mezzo::nn
