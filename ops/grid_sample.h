#pragma once

#include <string>

#include "mezzo/core/tensor.h"

namespace mezzo {

struct GridSampleOptions {
  /// "bilinear", which is trilinear for volumes, "nearest", or for images "bicubic".
  std::string mode = "bilinear";
  /// What lies outside the input: "zeros", "border" or "reflection".
  std::string padding_mode = "zeros";
  /// Whether -1 and 1 are the centres of the outermost pixels, and not their outer edges.
  bool align_corners = false;
};

/// Samples [batch, channels, ...] images or volumes at the points of a [batch, ..., axes] grid,
/// whose coordinates run from -1 to 1 and name the last axis first.
Tensor grid_sample(const Tensor& x, const Tensor& grid, const GridSampleOptions& options = {});

/// The grid on which [batch, axes, axes + 1] matrices map a result of shape `size`.
Tensor affine_grid(const Tensor& theta, const Shape& size, bool align_corners = false);

}  // namespace mezzo
