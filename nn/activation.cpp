#include "mezzo/nn/activation.h"

#include "mezzo/core/copy.h"

namespace mezzo::nn {

int64_t softmax_dim(const Tensor& x, std::optional<int64_t> dim) {
  if (dim) return *dim;
  const int64_t guess = x.dim() <= 1 || x.dim() == 3 ? 0 : 1;
  warn(concat("softmax: no dim was given, so dimension ", guess, " is used"));
  return guess;
}

PReLU::PReLU(const PReLUOptions& options)
    : options(options), weight(register_parameter("weight", empty({options.num_parameters}))) {
  reset_parameters();
}

void PReLU::reset_parameters() { fill(weight, options.init); }

}  // namespace mezzo::nn
