#pragma once

#include "mezzo/core/primitives/region.h"

namespace mezzo {

/// Whether a GEMM's epilogue is just a ReLU, which libraries apply at no cost.
bool is_rectified_gemm(const prim::Region& region);

/// Whether a convolution is a 16-bit GEMM with enough channels for the tensor cores' widest forms.
bool is_wide_convolution(const prim::Convolution& convolution);
/// Whether it filters images channel by channel, with no dilation, and has enough channels to keep
/// neighbouring threads on neighbouring memory.
bool is_depthwise_on_images(const prim::Convolution& convolution);
/// Whether its epilogue may be any formula, with sums.
bool takes_sums(const prim::Convolution& convolution);

/// Whether an epilogue has the form that the kernels for pools and narrow convolutions take: one
/// result for each of the anchor's, from numbers, values by channel and tensors like it.
bool suits_volume_kernels(const prim::Region& region);

/// Whether the epilogue plainly gives zeros in ignored rows, whose logits then need not be read.
bool is_zero_if_ignored(const prim::CrossEntropy& loss, const Formula& epilogue);

/// Whether the region has a form that Mezzo's kernels take. The CPU takes the same ones, so that
/// both backends go the same road.
bool suits_a_kernel(const prim::Region& region);

}  // namespace mezzo
