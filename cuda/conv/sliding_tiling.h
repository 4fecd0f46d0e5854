#pragma once

#include "mezzo/core/primitives/region.h"
#include "mezzo/cuda/jit/launcher.h"

namespace mezzo::cuda {

/// How cuda/conv/sliding_depthwise.cuh divides a depthwise convolution of images.
struct SlidingTiling {
  /// Three such blocks leave each thread 168 registers.
  static constexpr int kThreads = 128, kResidents = 3;

  /// Nothing if the kernels do not take the problem, or its filter does not fit in registers.
  static std::optional<SlidingTiling> of(const Launcher& gpu, prim::ConvolutionPass pass,
                                         const prim::Convolution& c);
  /// For a region around `c`, whose sums may have any number of parts.
  static std::optional<SlidingTiling> of(const Launcher& gpu, prim::ConvolutionPass pass,
                                         const prim::Convolution& c, const prim::Region& region);

  int64_t blocks() const { return groups * parts * slices; }

  prim::ConvolutionPass pass;
  /// A thread has `lanes` channels, and a block has one of `slices` slices of `packs` such packs.
  int64_t lanes = 0, packs = 0, slices = 0;
  /// An image is `strips` strips of `strip` columns, and each of those `runs` runs of `run` steps.
  int64_t strip = 0, strips = 0, run = 0, runs = 0;
  /// An item is one run. A group is a sample that has sums of its own, or else the whole batch. Its
  /// items fall into `parts`, of as many as one block takes.
  int64_t groups = 1, items = 0, parts = 0;
};

}  // namespace mezzo::cuda
