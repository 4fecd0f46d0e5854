#pragma once

#include "mezzo/core/tensor.h"

namespace mezzo {

/// Each Shape has an entry for height and width, or one for both.
struct PatchOptions {
  Shape kernel_size, dilation = {1}, padding = {0}, stride = {1};
};

/// The patches of [batch, channels, height, width] images, as [batch, values of a patch, patches].
/// The batch is optional. In Python, this is `nn.functional.unfold`.
Tensor im2col(const Tensor& x, const PatchOptions& options);
/// Adds such patches up into images, as `nn.functional.fold`.
Tensor col2im(const Tensor& patches, const Shape& output_size, const PatchOptions& options);

}  // namespace mezzo
