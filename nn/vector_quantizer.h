#pragma once

#include "mezzo/nn/module.h"

namespace mezzo::nn {

struct VectorQuantizerOptions {
  int64_t num_codes = 0, code_size = 0;
  /// The share of its moving averages that each training batch leaves.
  double decay = 0.99;
  /// The weight of the loss that keeps the input near its codes.
  double commitment_cost = 0.25;
  /// A code whose use falls below this share of the average moves to a vector of the batch.
  double restart_below = 0;
};

struct Quantized {
  /// Like the input, with each vector replaced by its code. Gradients pass straight through.
  Tensor output;
  /// The weighted mean square of the input's distance from its codes.
  Tensor loss;
  /// How many codes the batch uses, in effect: from 1 to `num_codes`.
  Tensor perplexity;
  /// int64 [batch, ...].
  Tensor indices;

  auto tensors() { return std::tie(output, loss, perplexity, indices); }
};

/// Replaces the channels at each position of [batch, code_size, ...] by the nearest of its codes
/// (van den Oord, Vinyals and Kavukcuoglu, 2017, arXiv 1711.00937). While training, each code
/// follows the mean of its members, over all peers. A batch that is not finite moves no code.
class VectorQuantizer : public Module {
 public:
  explicit VectorQuantizer(const VectorQuantizerOptions& options);
  VectorQuantizer(int64_t num_codes, int64_t code_size)
      : VectorQuantizer(VectorQuantizerOptions{num_codes, code_size}) {}

  Quantized forward(const Tensor& input);
  /// From indices [batch, ...] to their codes [batch, code_size, ...].
  Tensor decode(const Tensor& indices) const;

  VectorQuantizerOptions options;
  /// [num_codes, code_size].
  const Tensor& codebook;
  /// The moving average of each code's members in a batch.
  const Tensor& counts;

 private:
  /// Returns the members of each code, over all peers.
  Tensor follow(const Tensor& rows, const Tensor& indices);
};

}  // namespace mezzo::nn
