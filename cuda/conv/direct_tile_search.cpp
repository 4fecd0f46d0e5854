#include <limits>

#include "mezzo/cuda/conv/direct_tiling.h"

namespace mezzo::cuda {
namespace {

using Pass = prim::ConvolutionPass;

constexpr int64_t kStripsAtOnce = 16;
constexpr int64_t kMostSpan = 16, kMostColumnTiles = 4, kMostTeams = 12, kMostSlices = 65535;
/// A slice takes this many channels if it can, so that its accesses are of 64 bytes.
constexpr int64_t kSliceChannels = 32;
/// Enough to keep a multiprocessor busy.
constexpr int64_t kBusyWarps = 8;

int64_t largest_divisor(int64_t number, int64_t most) {
  while (most > 1 && number % most != 0) --most;
  return std::max<int64_t>(most, 1);
}

/// The size of the fewest even parts that have at most `most` each. It is at least 1.
int64_t even_share(int64_t count, int64_t most) {
  return ceil_div(count, ceil_div(count, std::max<int64_t>(most, 1)));
}

DirectTiling untiled(Pass pass, const prim::Convolution& c) {
  const bool backward = pass == Pass::kInputGradient;
  const Tensor &source = backward ? c.output : c.input, &target = backward ? c.input : c.output;
  const int64_t groups = c.geometry.groups;
  DirectTiling t{pass,
                 source.dtype(),
                 {},
                 source.size(0),
                 source.size(4),
                 groups,
                 source.size(1) / groups,
                 target.size(1) / groups};
  for (int a = 0; a < prim::kVolumeAxes; ++a) {
    const int64_t taps = c.weight.size(a + 2), stride = c.geometry.stride[a],
                  padding = c.geometry.padding[a], size = target.size(a + 2),
                  span = ceil_div(taps, stride);
    t.axes[a] = {taps, taps, stride, 1, size, padding, 0, stride, 0};
    if (backward) {
      t.axes[a] = {taps,
                   span,
                   1,
                   stride,
                   ceil_div(size + padding % stride, stride),
                   span - 1 - padding / stride,
                   padding % stride,
                   stride,
                   stride * (span - 1)};
    }
  }
  // A store of less than a 32-byte sector is several times slower, which outweighs more zeros.
  const int64_t for_stores = pass == Pass::kWeightGradient ? 1 : 2 * kChunk / t.group_targets;
  const int64_t most = std::max(kChunk / std::min(t.group_sources, t.group_targets), for_stores);
  // Groups of odd sizes go in pairs where they can, or their elements would move one by one.
  const bool in_pairs =
      groups % 2 == 0 && most > 1 && (t.group_sources % 2 != 0 || t.group_targets % 2 != 0);
  t.merged = in_pairs ? 2 * largest_divisor(groups / 2, most / 2) : largest_divisor(groups, most);
  return t;
}

/// Nothing where that is impossible, or would put the windows of neighbours in the same banks.
std::optional<DirectTiling> folded(DirectTiling t, const prim::Convolution& c, int64_t fold) {
  const bool backward = t.pass == Pass::kInputGradient;
  const int64_t width = (backward ? c.input : c.output).size(4), padding = c.geometry.padding[2];
  DirectTiling::Axis& w = t.axes[2];
  if (t.groups > 1 || width % fold != 0 || fold % w.phases != 0 || padding >= w.taps)
    return std::nullopt;
  if (backward) {
    w.source_before = (w.taps - 1 - padding) / w.stride;
    w.span = w.source_before + (fold - 1 + padding) / w.stride + 1;
    w.first_tap = padding + w.stride * w.source_before;
  } else {
    w.span += (fold - 1) * w.stride;
  }
  w.step *= fold / w.phases;
  w.phases = 1;
  w.target_before = 0;
  w.sites = width / fold;
  t.fold = fold;
  t.group_targets *= fold;
  const bool is_dense = t.is_narrow() ? w.step * t.group_sources <= kChunk : w.step == 1;
  return is_dense && t.group_targets <= kSliceChannels ? std::optional(t) : std::nullopt;
}

int64_t sites_of(const DirectTiling& t) { return t.axes[0].tile * t.axes[1].tile * t.axes[2].tile; }
int64_t rounds_of(const DirectTiling& t) { return sites_of(t) / t.rows / kStripsAtOnce; }
int64_t tile_count(const DirectTiling& t) { return t.batch * t.tiles().numel(); }

/// Sums, right-hand factors, and some for addresses.
int64_t registers_of(const DirectTiling& t) {
  const int64_t factors = 2 * t.column_tiles;
  return round_up(t.pass == Pass::kWeightGradient ? t.own_sums() + t.rows * factors + 24
                                                  : (2 * t.rows + t.axes[1].span) * factors + 44,
                  8);
}

/// Fills in the numbers of warps and blocks. False if a block does not fit.
bool occupy(const Launcher& gpu, DirectTiling& t) {
  constexpr int64_t kMostRegisters = 255, kRegistersOfAScheduler = 512, kSchedulers = 4,
                    kMostWarps = 32, kReservedBytes = 1024;
  t.warps = t.pass == Pass::kWeightGradient
                ? t.teams() * std::clamp<int64_t>(kBusyWarps / t.teams(), 1, rounds_of(t))
                : std::min(kBusyWarps, rounds_of(t) * t.bands);
  const int64_t registers = registers_of(t),
                warps = std::min(kRegistersOfAScheduler / registers * kSchedulers, kMostWarps);
  t.residents = std::min(warps / t.warps, (gpu.most_shared_bytes() + kReservedBytes) /
                                              (t.shared_bytes() + kReservedBytes));
  const int64_t most_blocks =
      std::max<int64_t>(t.residents * gpu.multiprocessors() / t.slices(), 1);
  t.blocks = ceil_div(tile_count(t), ceil_div(tile_count(t), most_blocks));
  return t.residents > 0 && registers <= kMostRegisters;
}

double real(int64_t value) { return static_cast<double>(value); }

/// For one step of 16 strips, which keeps the tensor cores busy, and shared memory with both
/// factors.
double step_cycles(const DirectTiling& t) {
  constexpr double kProduct = 0.9, kLeftFactor = 4, kRightFactor = 2, kLoop = 3,
                   kNotOverlapped = 0.33;
  const DirectTiling::Axis& h = t.axes[1];
  const double right_factors =
      t.pass == Pass::kWeightGradient ? real(t.rows) / real(t.own_steps) : real(h.span);
  const auto [shorter, longer] =
      std::minmax({kProduct * real(t.rows * h.span * t.column_tiles),
                   kLeftFactor * real((t.rows - 1) * h.step + h.span) +
                       kRightFactor * real(t.column_tiles) * right_factors});
  return longer + kNotOverlapped * shorter + kLoop;
}

/// A rough time for the busiest multiprocessor, good enough to rank tiles.
double cycles_of(const Launcher& gpu, const DirectTiling& t) {
  constexpr double kBytesEachCycle = 24, kLatency = 2000, kWeightTileCycles = 35;
  const bool gradient = t.pass == Pass::kWeightGradient;
  const int64_t blocks = ceil_div(t.blocks * t.slices(), gpu.multiprocessors()),
                together = std::min(blocks, t.residents),
                members = gradient ? t.warps / t.teams() : 1;
  const int64_t steps = gradient ? round_up(rounds_of(t), members) * t.teams() * t.own_steps
                                 : round_up(rounds_of(t) * t.bands, t.warps) * t.steps();
  const int64_t bytes =
      t.source_box().bytes +
      2 * sites_of(t) * t.bands * std::min(t.band_targets(), kChunk * t.column_tiles);
  const auto [shorter, longer] = std::minmax(
      {real(bytes) / kBytesEachCycle,
       real(steps) * step_cycles(t) * std::max(1.0, real(kBusyWarps) / real(together * t.warps))});
  // One block's wait for its tile is filled by its neighbours' work.
  const double each_tile = longer + (shorter + kLatency) / real(together);
  const double once =
      kWeightTileCycles * real(members * t.bands * t.steps() * t.axes[1].span * t.column_tiles);
  return real(blocks) * (real(ceil_div(tile_count(t), t.blocks)) * each_tile + once);
}

/// Calls `visit` with each shape of tile and strip that is worth a look.
template <class Visit>
void each_tile(DirectTiling& t, const Visit& visit) {
  auto& [d, h, w] = t.axes;
  for (w.tile = 8; w.tile <= 1024 && (w.tile == 8 || w.tile < 2 * w.sites); w.tile *= 2) {
    for (int64_t rows : {1, 2, 4, 7, 8}) {
      t.rows = rows;
      for (h.tile = rows; h.tile <= 32 && (h.tile <= 2 || h.tile < 2 * h.sites); h.tile *= 2) {
        for (int64_t depth : {1, 2, 3, 4, 5, 6, 8, 16}) {
          d.tile = depth;
          const int64_t strips = d.tile * h.tile / rows * w.tile;
          if (depth <= d.sites + 1 && strips % kStripsAtOnce == 0 && strips * rows <= 4096) visit();
        }
      }
    }
  }
}

int64_t most_bands_of_slice(const DirectTiling& t) {
  // Blocks that store to the same sector are slow, so bands that end inside one stay together.
  constexpr int64_t kSectorChannels = 2 * kChunk, kBandsThatShare = 3;
  const int64_t fit =
      kSliceChannels / round_up(std::max(t.band_sources(), t.band_targets()), kChunk);
  if (t.pass == Pass::kWeightGradient) return t.splits() == 1 ? fit : 1;
  return fit > 0 && t.band_targets() % kSectorChannels != 0 ? std::max(fit, kBandsThatShare) : fit;
}

std::optional<DirectTiling> tiled(const Launcher& gpu, DirectTiling t) {
  std::optional<DirectTiling> best;
  double least = std::numeric_limits<double>::infinity();
  const int64_t all_tiles = ceil_div(t.columns(), kChunk);
  // Smaller slices read the source more often, so they come in only when no larger one fits.
  for (int64_t part = 1; !best && part <= kMostColumnTiles; part *= 2) {
    t.column_tiles = even_share(all_tiles, kMostColumnTiles / part);
    t.bands = even_share(t.all_bands(), most_bands_of_slice(t) / part);
    t.own_steps = ceil_div(t.steps(), kMostTeams / t.bands);
    if (t.slices() > kMostSlices) break;
    each_tile(t, [&] {
      const double cycles = occupy(gpu, t) ? cycles_of(gpu, t) : least;
      if (cycles >= least) return;
      least = cycles;
      best = t;
    });
  }
  return best;
}

}  // namespace

std::optional<DirectTiling> DirectTiling::choose(const Launcher& gpu, Pass pass,
                                                 const prim::Convolution& c) {
  if (!is_half(c.input.dtype()) || c.geometry.dilation != Shape{1, 1, 1}) return std::nullopt;
  const DirectTiling plain = untiled(pass, c);
  if (plain.axes[1].span > kMostSpan || c.geometry.stride.numel() > kMostSpan * kMostSpan)
    return std::nullopt;
  std::optional<DirectTiling> best = tiled(gpu, plain);
  for (int64_t fold = 2; best && fold <= kChunk; fold *= 2) {
    const std::optional<DirectTiling> wider = folded(plain, c, fold),
                                      other = wider ? tiled(gpu, *wider) : std::nullopt;
    // A tie goes to the wider stores.
    if (other && cycles_of(gpu, *other) <= cycles_of(gpu, *best)) best = other;
  }
  return best;
}

}  // namespace mezzo::cuda
