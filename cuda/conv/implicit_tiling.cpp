#include "mezzo/cuda/conv/implicit_tiling.h"

#include <limits>

#include "mezzo/cuda/jit/sizes.h"
#include "mezzo/lowering/regions.h"

namespace mezzo::cuda {
namespace {

/// TMA's limits, for a box along one dimension and for the steps that it takes there.
constexpr int64_t kLongestBox = 256, kLongestBoxStep = 8;

/// Finds the sizes of a tiling that has its kind and its shape of tile.
class ImplicitPlanner {
 public:
  ImplicitPlanner(const prim::Convolution& c, const ImplicitTiling& tiling,
                  ImplicitTiling::Needs needs)
      : c_(c),
        t_(tiling),
        pieces_(needs.pieces),
        prologue_pieces_(needs.prologue_pieces),
        positions_(t_.target) {
    if (!t_.backward) return;
    for (int a = 0; a < prim::kVolumeAxes; ++a)
      positions_[a + 1] = ceil_div(positions_[a + 1], c.geometry.stride[a]);
  }

  std::optional<ImplicitTiling> plan(int64_t multiprocessors) {
    t_.halo ? choose_box_with_halo() : choose_box();
    if (t_.box.empty()) return std::nullopt;
    t_.tiles = tiles_for(t_.box);
    if (!divide_shared_memory()) {
      t_.step = 32;
      if (prologue_pieces_ > 0 || !divide_shared_memory()) return std::nullopt;
    }
    deal_jobs(multiprocessors);
    return t_;
  }

 private:
  int64_t rows() const { return t_.blocks * ImplicitTiling::kBlockRows; }

  Shape tiles_for(const Shape& box) const {
    Shape tiles = box;
    for (int d = 0; d < box.size(); ++d) tiles[d] = ceil_div(positions_[d], box[d]);
    return tiles;
  }

  Shape with_halo(Shape box) const {
    for (int a = 0; a < prim::kVolumeAxes; ++a)
      box[a + 1] += (c_.weight.size(a + 2) - 1) * c_.geometry.dilation[a];
    return box;
  }

  /// The box of which the fewest cover the target, and of those the one with the longest lines.
  void choose_box() {
    if (c_.is_pointwise()) {
      t_.box = {1, 1, 1, rows()};
      return;
    }
    const auto most = [&](int dim, int64_t room) {
      const int64_t stride = t_.backward ? 1 : c_.geometry.stride[dim - 1];
      return std::min({positions_[dim], room, kLongestBox / stride});
    };
    int64_t fewest = std::numeric_limits<int64_t>::max();
    for (int64_t w = most(3, rows()); w > 0; --w) {
      for (int64_t h = most(2, rows() / w); h > 0; --h) {
        for (int64_t d = most(1, rows() / w / h); d > 0; --d) {
          const Shape box{t_.by_sample ? 1 : std::min(positions_[0], rows() / w / h / d), d, h, w};
          if (const int64_t tiles = tiles_for(box).numel(); tiles < fewest) {
            fewest = tiles;
            t_.box = box;
          }
        }
      }
    }
  }

  /// The tensor cores take eight neighbouring rows at a time, with one distance between such lines,
  /// so each block is a patch of 8 x 8. None is chosen if too much would lie outside the target.
  void choose_box_with_halo() {
    constexpr int64_t kSide = 8;
    constexpr double kMostCover = 1.4, kCostOfFetching = 0.05;
    double least = std::numeric_limits<double>::infinity();
    for (int64_t down = 1; down <= t_.blocks; down *= 2) {
      for (int64_t deep = 1; down * deep <= t_.blocks; deep *= 2) {
        const Shape box{t_.blocks / down / deep, deep, kSide * down, kSide}, halo = with_halo(box);
        const double cover = static_cast<double>(tiles_for(box).numel() * rows()) /
                             static_cast<double>(positions_.numel());
        const double cost = cover * (static_cast<double>(rows()) +
                                     kCostOfFetching * static_cast<double>(halo.numel()));
        if ((t_.by_sample && box[0] > 1) || std::ranges::max(halo) > kLongestBox ||
            cover > kMostCover || cost >= least)
          continue;
        least = cost;
        t_.box = box;
      }
    }
  }

  /// As `Shared` in the kernel. False if there is no room for enough stages.
  bool divide_shared_memory() {
    constexpr int64_t kWarps = 8, kWarpRows = 16, kAlignment = 1024, kMostStages = 8;
    // So many pieces under way from each thread keep the memory busy.
    constexpr int64_t kPiecesInFlight = 8, kMostWeightBytes = 24 << 10;
    const int64_t chunks = kWarpRows * t_.columns / ImplicitTiling::kLanes / kWarp;
    t_.ahead =
        pieces_ == 0
            ? 1
            : std::min(t_.blocks, power_of_two_from(ceil_div(kPiecesInFlight, chunks * pieces_)));
    const int64_t of_warp =
        kWarpRows * (2 * t_.columns + 16) + t_.ahead * chunks * pieces_ * 16 * kWarp + 16;
    const int64_t room = ImplicitTiling::kSharedBytes - kAlignment -
                         round_up(kWarps * of_warp + 32 * kMostStages, kAlignment);
    const int64_t source =
        round_up((t_.halo ? with_halo(t_.box).numel() : rows()) * 2 * t_.step, kAlignment);
    const int64_t tap = t_.columns * 2 * t_.step, line = c_.weight.size(4);
    if (!t_.halo) {
      constexpr int64_t kPrologueBytes = 64 << 10;
      const int64_t block = prologue_pieces_ * ImplicitTiling::kBlockRows * 2 * t_.step;
      if (block > 0)
        t_.prologue_ahead = std::min(kPrologueBytes, room - 2 * (source + tap)) / block;
      if (block > 0 && t_.prologue_ahead < 2) return false;
      t_.source_stages = t_.weight_stages =
          std::min(kMostStages, (room - t_.prologue_ahead * block) / (source + tap));
      return t_.source_stages >= 2;
    }
    t_.source_stages = 2;
    const int64_t left = room - t_.source_stages * source;
    t_.taps_together = line * tap <= std::min(kMostWeightBytes, left / 3) ? line : 1;
    t_.weight_stages = std::min(kMostStages, left / (t_.taps_together * tap));
    return t_.weight_stages >= 3;
  }

  void deal_jobs(int64_t multiprocessors) {
    const int64_t channels = (t_.backward ? c_.input : c_.output).size(1);
    const int64_t across = ceil_div(channels, t_.columns),
                  workers = std::max<int64_t>(1, multiprocessors / across);
    t_.groups = t_.by_sample ? t_.target[0] : 1;
    const int64_t tiles = t_.tiles.numel() / t_.groups;
    // In half tiles, of which starting and ending a job costs about one.
    int64_t shortest = std::numeric_limits<int64_t>::max();
    for (int64_t runs = 1; runs <= std::min(tiles, workers); ++runs) {
      const int64_t time = ceil_div(t_.groups * runs, workers) * (2 * ceil_div(tiles, runs) + 1);
      if (time > shortest || (time == shortest && t_.by_sample)) continue;
      shortest = time;
      t_.runs = runs;
    }
    t_.thread_blocks = across * std::min(workers, t_.groups * t_.runs);
  }

  const prim::Convolution& c_;
  ImplicitTiling t_;
  int64_t pieces_, prologue_pieces_;
  /// Of each phase of the target.
  Shape positions_;
};

Shape positions_in(const Tensor& volume, bool is_pointwise, bool by_sample) {
  const Shape& shape = volume.shape();
  if (!is_pointwise) return {shape[0], shape[2], shape[3], shape[4]};
  const int64_t groups = by_sample ? shape[0] : 1;
  return {groups, 1, 1, volume.numel() / shape[1] / groups};
}

}  // namespace

std::vector<ImplicitTiling> ImplicitTiling::candidates(const Launcher& gpu,
                                                       prim::ConvolutionPass pass,
                                                       const prim::Convolution& c, Needs needs) {
  const bool backward = pass == prim::ConvolutionPass::kInputGradient;
  const Tensor &source = backward ? c.output : c.input, &target = c.result(pass);
  const auto& [stride, padding, dilation, groups] = c.geometry;
  bool suits = gpu.architecture() == 90 && pass != prim::ConvolutionPass::kWeightGradient &&
               is_wide_convolution(c) &&
               std::max(source.numel(), target.numel()) < int64_t{1} << 30;
  for (int a = 0; a < prim::kVolumeAxes; ++a)
    suits &= stride[a] <= kLongestBoxStep && (!backward || stride[a] == 1 || dilation[a] == 1);
  if (!suits) return {};

  const int64_t sources = source.size(1), targets = target.size(1);
  ImplicitTiling common{.backward = backward,
                        .by_sample = needs.by_sample,
                        .source = positions_in(source, c.is_pointwise(), needs.by_sample),
                        .target = positions_in(target, c.is_pointwise(), needs.by_sample)};
  // The widest tile and the longest step that multiply few zeros.
  const auto fits = [](int64_t size, int64_t unit) { return 4 * round_up(size, unit) <= 5 * size; };
  common.columns = targets <= 32 ? 32 : (fits(targets, 128) || targets == 96 ? 128 : 64);
  common.step = fits(sources, 64) || round_up(sources, 32) % 64 == 0 ? 64 : 32;

  std::vector<ImplicitTiling> found;
  const auto add = [&](bool halo, int64_t blocks) {
    common.halo = halo;
    common.blocks = blocks;
    const auto tiling = ImplicitPlanner(c, common, needs).plan(gpu.multiprocessors());
    if (tiling) found.push_back(*tiling);
  };
  if (needs.prologue_pieces > 0) {
    // The blocks of every tile of columns work the source out again.
    constexpr int64_t kMostAcross = 2;
    common.step = 64;
    if (!c.is_pointwise() || targets > kMostAcross * common.columns) return {};
    add(false, 2);
    if (found.empty()) add(false, 1);
    return found;
  }
  // A thread has registers for 128 sums.
  const int64_t most_blocks = common.columns == 128 ? 2 : 4;
  if (c.weight.size(3) > 1 && stride == Shape{1, 1, 1}) add(true, most_blocks);
  const bool has_halo = !found.empty();
  // Narrow tiles without a halo wait for their operands.
  if (!has_halo || common.columns == 128) add(false, most_blocks);
  if (!has_halo) add(false, most_blocks / 2);
  // A larger tile that covers no more only multiplies zeros.
  if (!has_halo && found.size() == 2 && found[0].tiles == found[1].tiles)
    found.erase(found.begin());
  return found;
}

std::string ImplicitTiling::name() const { return concat(box, halo ? " with halo" : ""); }

}  // namespace mezzo::cuda
