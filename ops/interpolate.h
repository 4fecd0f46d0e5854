#pragma once

#include <string>

#include "mezzo/core/tensor.h"

namespace mezzo {

/// Give `size` or `scale_factor`, with an entry for each spatial axis or one for all.
struct InterpolateOptions {
  std::optional<Shape> size;
  std::optional<std::vector<double>> scale_factor;
  /// "nearest", "nearest-exact", "linear", "bilinear", "trilinear", "bicubic" or "area".
  std::string mode = "nearest";
  std::optional<bool> align_corners;
  /// Whether coordinates follow from the rounded output size, rather than from `scale_factor`.
  std::optional<bool> recompute_scale_factor;
  /// For "bilinear" and "bicubic": widens the filter by as much as the image shrinks, as Pillow
  /// does.
  bool antialias = false;
};

/// Resizes the 1 to 3 spatial axes of [batch, channels, ...].
Tensor interpolate(const Tensor& x, const InterpolateOptions& options);

/// [..., c r r, h, w] to [..., c, h r, w r], for a `factor` r, and back.
Tensor pixel_shuffle(const Tensor& x, int64_t factor);
Tensor pixel_unshuffle(const Tensor& x, int64_t factor);

}  // namespace mezzo
