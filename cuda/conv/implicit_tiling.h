#pragma once

#include "mezzo/core/primitives/convolution.h"
#include "mezzo/cuda/jit/launcher.h"

namespace mezzo::cuda {

/// How cuda/conv/implicit_gemm.cuh divides a convolution, and its shared memory.
struct ImplicitTiling {
  /// What the epilogue asks of a tiling.
  struct Needs {
    /// Whether its sums, or any operand that stays the same from row to row, depend on the sample.
    bool by_sample = false;
    /// The 16-byte pieces that it loads for every eight results, and likewise any prologue.
    int64_t pieces = 0, prologue_pieces = 0;
  };

  static constexpr int64_t kSharedBytes = 227 << 10, kBlockRows = 64, kLanes = 8;

  /// Those worth timing; none if the kernel does not take the problem.
  static std::vector<ImplicitTiling> candidates(const Launcher& gpu, prim::ConvolutionPass pass,
                                                const prim::Convolution& c, Needs needs);

  /// Of sums for so many samples, as each of the two warp groups of each job sums by itself.
  int64_t sum_parts(int64_t samples) const { return 2 * runs * groups / samples; }
  /// Such as "8x8x4 halo".
  std::string name() const;

  bool backward = false, by_sample = false, halo = false;
  /// [batch, depth, height, width]. A pointwise convolution's positions are all along the width.
  Shape source, target;
  /// The positions of a tile along each of those, and the number of tiles.
  Shape box, tiles;
  /// A tile has `blocks` times kBlockRows rows and `columns` channels of the target, and takes
  /// `step` channels of the source at a time.
  int64_t blocks = 1, columns = 0, step = 0;
  /// The taps in a stage of weights, and the stages of either operand.
  int64_t taps_together = 1, source_stages = 0, weight_stages = 0;
  /// How many blocks ahead the epilogue's operands are fetched, and the prologue's.
  int64_t ahead = 1, prologue_ahead = 0;
  /// A group is a sample or the whole batch, and its tiles are dealt to `runs` jobs.
  int64_t groups = 1, runs = 1, thread_blocks = 1;
};

}  // namespace mezzo::cuda
