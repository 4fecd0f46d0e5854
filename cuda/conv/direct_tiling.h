#pragma once

#include "mezzo/core/primitives/convolution.h"
#include "mezzo/cuda/jit/launcher.h"

namespace mezzo::cuda {

/// The elements of a chunk, below.
inline constexpr int64_t kChunk = 8;

/// How the direct kernels divide up one pass of a 16-bit convolution.
///
/// A *site* reads a *window* of the *source*, and is joined by the weights to a position of the
/// *target*. The source is the input, except for the input's gradient; there, with a stride, a site
/// has several positions of the target, its *phases*, each with some of the taps.
///
/// A *band* is a few neighbouring groups, which act as one with a block-diagonal weight. Its
/// *columns* are its target channels in each phase. A block has a *slice*: some bands, or some
/// columns of one. It copies the windows of a *tile* of sites to a *box* in shared memory, where
/// tensor cores read them in *chunks*, two in each *step*. A *strip* is a few sites
/// above one another, whose windows share lines.
///
/// A target of few channels may be *folded*: a few positions along its width count as one with all
/// their channels. That fills the columns, shares windows and makes stores wider.
struct DirectTiling {
  struct Axis {
    int64_t taps, span, step, phases, sites;
    /// The distance by which site 0 lies before the start of each volume.
    int64_t source_before, target_before;
    /// Place `at` of a window and `phase` of its site are joined by the tap `at - stride * phase`,
    /// or for the input's gradient by `first_tap + phase - stride * at`.
    int64_t stride, first_tap;
    int64_t tile = 1;
  };
  /// As cuda/conv/direct_tiles.cuh has it.
  struct Box {
    Shape sizes;
    int64_t bands, band_channels, vector, position_bytes, line_bytes, bytes;
  };

  /// The one expected to be fastest; nothing if the kernels cannot run this pass.
  static std::optional<DirectTiling> choose(const Launcher& gpu, prim::ConvolutionPass pass,
                                            const prim::Convolution& convolution);

  /// The definition of `struct Problem`.
  std::string source() const;

  int64_t band_sources() const { return merged * group_sources; }
  int64_t band_targets() const { return merged * group_targets; }
  int64_t columns() const {
    return band_targets() * axes[0].phases * axes[1].phases * axes[2].phases;
  }
  int64_t splits() const { return ceil_div(columns(), kChunk * column_tiles); }
  int64_t all_bands() const { return groups / merged; }
  int64_t slices() const { return ceil_div(all_bands(), bands) * splits(); }
  int64_t steps() const { return ceil_div(axes[0].span * line_chunks(), 2); }
  Shape tiles() const;

  /// With under 8 channels in all, a line of the box is dense, and chunks run across its positions.
  bool is_narrow() const { return groups * group_sources < kChunk && merged == groups; }
  /// A band's channels with their padding. A narrow window must begin at an even element.
  int64_t pitch() const;
  /// Whether lines are copied whole, as if each aligned run of elements were a position.
  bool copies_lines() const { return is_narrow() && pitch() == band_sources(); }
  /// The elements that then come before the first window of a line.
  int64_t lead() const;
  int64_t line_chunks() const;

  Box source_box() const;
  /// Only the weight's gradient has one.
  Box target_box() const;
  int64_t shared_bytes() const;

  /// For the weight's gradient: the sets of warps that sum the same steps, and a lane's sums.
  int64_t teams() const { return bands * ceil_div(steps(), own_steps); }
  int64_t own_sums() const { return 4 * own_steps * axes[1].span * column_tiles; }

  prim::ConvolutionPass pass;
  DType dtype;
  std::array<Axis, prim::kVolumeAxes> axes;
  int64_t batch, source_width, groups, group_sources, group_targets;
  /// The positions that count as one. `group_targets` has the channels of them all.
  int64_t fold = 1;
  /// Groups in a band, bands in a slice, and eights of columns in a slice.
  int64_t merged = 1, bands = 1, column_tiles = 1;
  /// Sites in a strip.
  int64_t rows = 1;
  int64_t own_steps = 1, warps = 8;
  /// Blocks on one multiprocessor, and for one slice.
  int64_t residents = 1, blocks = 1;
};

}  // namespace mezzo::cuda
