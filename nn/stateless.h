#pragma once

#include "mezzo/nn/layer.h"

namespace mezzo::nn {

struct NoOptions {};

/// A layer that calls `kFunction` on its input and on the fields `kArguments` of its options.
template <class Options, auto kFunction, auto... kArguments>
class Stateless : public Layer {
 public:
  explicit Stateless(Options options = {}) : options(std::move(options)) {}
  /// The leading options, as in `LeakyReLU(0.2)`.
  template <class... Numbers>
    requires(sizeof...(Numbers) > 0 && (std::is_arithmetic_v<Numbers> && ...))
  explicit Stateless(Numbers... leading) : options(leading...) {}

  Tensor forward(const Tensor& input) override { return kFunction(input, options.*kArguments...); }

  Options options;
};

}  // namespace mezzo::nn
