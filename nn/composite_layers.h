#pragma once

#include "mezzo/core/tensor.h"

/// What some layers calculate, composed of ops, as PyTorch's functions of these names define it.
namespace mezzo::nn {

/// `weight` is [outputs, a's features, b's features]. `bias` is optional.
Tensor bilinear(const Tensor& a, const Tensor& b, const Tensor& weight, const Tensor& bias = {});

/// Divides by a power of the mean square of `size` neighbouring channels.
Tensor local_response_norm(const Tensor& x, int64_t size, double alpha = 1e-4, double beta = 0.75,
                           double k = 1);

struct MaxUnpoolOptions {
  Shape kernel_size;
  std::optional<Shape> stride;
  Shape padding = {0};
  /// The spatial or whole size, where the pool's input was not the smallest possible.
  std::optional<Shape> output_size;
};
/// Puts the maxima of a pool over `axes` axes back at their indices, among zeros.
Tensor max_unpool(int axes, const Tensor& x, const Tensor& indices,
                  const MaxUnpoolOptions& options);

}  // namespace mezzo::nn
