#pragma once

#include "mezzo/nn/stateless.h"
#include "mezzo/ops/view.h"

namespace mezzo::nn {

class Identity : public Layer {
 public:
  Tensor forward(const Tensor& input) override { return input; }
};

struct FlattenOptions {
  int64_t start_dim = 1, end_dim = -1;
};
using Flatten =
    Stateless<FlattenOptions, flatten, &FlattenOptions::start_dim, &FlattenOptions::end_dim>;

struct UnflattenOptions {
  int64_t dim = 0;
  Shape unflattened_size;
};
using Unflatten = Stateless<UnflattenOptions, unflatten, &UnflattenOptions::dim,
                            &UnflattenOptions::unflattened_size>;

}  // namespace mezzo::nn
