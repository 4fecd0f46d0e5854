#include "mezzo/cuda/direct_tiling.h"

#include <limits>
#include <numeric>

namespace mezzo::cuda {
namespace {

using Pass = prim::ConvolutionPass;

constexpr int64_t kChunk = 8, kChunkBytes = 16, kStripsAtOnce = 16, kWarp = 32;
constexpr int64_t kMostSpan = 16, kMostColumnTiles = 4, kMostTeams = 12, kMostSlices = 65535;
/// A slice takes this many channels if it can, so that its accesses are of 64 bytes.
constexpr int64_t kSliceChannels = 32;

int64_t largest_divisor(int64_t number, int64_t most) {
  while (most > 1 && number % most != 0) --most;
  return std::max<int64_t>(most, 1);
}

int64_t extent(const DirectTiling::Axis& axis) { return (axis.tile - 1) * axis.step + axis.span; }

int64_t line_vector(const DirectTiling& t) {
  return std::gcd(kChunk, t.source_width * t.band_sources());
}

DirectTiling::Box box_of(const Shape& sizes, int64_t bands, int64_t band_channels, int64_t vector,
                         int64_t position_bytes) {
  const int64_t line = round_up(sizes[2] * position_bytes, kChunkBytes);
  // The last chunk of a narrow window may reach past the end.
  return {sizes,
          bands,
          band_channels,
          vector,
          position_bytes,
          line,
          sizes[0] * sizes[1] * line + kChunkBytes};
}

DirectTiling::Box box_of_chunks(const Shape& sizes, int64_t bands, int64_t band_channels,
                                int64_t vector) {
  // With an odd number of chunks in each, neighbouring positions begin in different banks.
  const int64_t chunks = bands * ceil_div(band_channels, kChunk) / 2 * 2 + 1;
  return box_of(sizes, bands, band_channels, vector, chunks * kChunkBytes);
}

std::string source_of(const DirectTiling::Box& box) {
  return concat("Box<", box.sizes[0], ", ", box.sizes[1], ", ", box.sizes[2], ", ", box.bands, ", ",
                box.band_channels, ", ", box.vector, ", ", box.position_bytes, ", ", box.line_bytes,
                ", ", box.bytes, '>');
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
    t.axes[a] = {taps, taps, stride, 1, size, padding, 0};
    if (backward) {
      t.axes[a] = {taps,
                   span,
                   1,
                   stride,
                   ceil_div(size + padding % stride, stride),
                   span - 1 - padding / stride,
                   padding % stride};
    }
  }
  // A store of less than a 32-byte sector is several times slower, which outweighs more zeros.
  const int64_t for_stores = pass == Pass::kWeightGradient ? 1 : 2 * kChunk / t.group_targets;
  t.merged = largest_divisor(
      groups, std::max(kChunk / std::min(t.group_sources, t.group_targets), for_stores));
  return t;
}

int64_t registers_of(const DirectTiling& t) {
  const int64_t besides = t.pass == Pass::kWeightGradient ? 24 : 44;
  const int64_t factors = 2 * t.column_tiles;
  return round_up(
      besides + (t.pass == Pass::kWeightGradient ? t.own_sums() + t.rows * factors
                                                 : (2 * t.rows + t.axes[1].span) * factors),
      8);
}

/// Fills in the number of blocks, and returns a rough number of cycles; infinity if nothing fits.
double place(const Launcher& gpu, DirectTiling& t) {
  constexpr int64_t kRegistersOfAScheduler = 512, kSchedulers = 4, kMostWarps = 32,
                    kReserved = 1024;
  constexpr double kMmaCycles = 0.9, kBytesEachCycle = 24, kLatency = 2000;
  const bool gradient = t.pass == Pass::kWeightGradient;
  const int64_t sites = t.axes[0].tile * t.axes[1].tile * t.axes[2].tile,
                rounds = sites / t.rows / kStripsAtOnce, registers = registers_of(t);
  const int64_t sharers = gradient ? std::clamp<int64_t>(8 / t.teams(), 1, rounds)
                                   : std::min<int64_t>(8, rounds * t.bands);
  t.warps = gradient ? t.teams() * sharers : sharers;
  t.residents =
      std::min({kRegistersOfAScheduler / registers * kSchedulers / t.warps, kMostWarps / t.warps,
                (gpu.most_shared_bytes() + kReserved) / (t.shared_bytes() + kReserved)});
  if (t.residents == 0 || registers > 248) return std::numeric_limits<double>::infinity();
  const int64_t tiles = t.batch * t.tiles().numel(), multiprocessors = gpu.multiprocessors();
  const int64_t turns =
      ceil_div(tiles, std::max<int64_t>(t.residents * multiprocessors / t.slices(), 1));
  t.blocks = ceil_div(tiles, turns);

  const auto real = [](int64_t value) { return static_cast<double>(value); };
  const DirectTiling::Axis& h = t.axes[1];
  const int64_t neighbours = ceil_div(t.blocks * t.slices(), multiprocessors),
                together = std::min(neighbours, t.residents);
  // A step keeps the tensor cores busy, and shared memory with both factors.
  const double products = kMmaCycles * real(t.rows * h.span * t.column_tiles),
               reads = 4 * real((t.rows - 1) * h.step + h.span) +
                       2 * real(t.column_tiles) *
                           (gradient ? real(t.rows) / real(t.own_steps) : real(h.span));
  const int64_t items = gradient ? round_up(rounds, sharers) * t.teams() * t.own_steps
                                 : round_up(rounds * t.bands, sharers) * t.steps();
  const double crowding = std::min(1.0, real(together * t.warps) / 8);
  const double computing =
      real(items) * (std::max(products, reads) + std::min(products, reads) / 3 + 3) / crowding;
  const double moving =
      real(t.source_box().bytes +
           2 * sites * t.bands * std::min(t.band_targets(), kChunk * t.column_tiles)) /
      kBytesEachCycle;
  // One block's wait for its tile is filled by its neighbours' work.
  const double tile =
      std::max(computing, moving) + (std::min(computing, moving) + kLatency) / real(together);
  const double once =
      real(t.bands * t.steps() * h.span * t.column_tiles) * (gradient ? 40 * real(sharers) : 30);
  return real(neighbours) * (real(turns) * tile + once);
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

}  // namespace

std::optional<DirectTiling> DirectTiling::choose(const Launcher& gpu, Pass pass,
                                                 const prim::Convolution& c) {
  if (!is_half(c.input.dtype()) || c.geometry.dilation != Shape{1, 1, 1}) return std::nullopt;
  DirectTiling t = untiled(pass, c);
  if (t.axes[1].span > kMostSpan || c.geometry.stride.numel() > kMostSpan * kMostSpan)
    return std::nullopt;
  std::optional<DirectTiling> best;
  double least = std::numeric_limits<double>::infinity();
  const int64_t all_tiles = ceil_div(t.columns(), kChunk),
                band = std::max(t.band_sources(), t.band_targets());
  // Smaller slices read the source more often, so they come in only when no larger one fits.
  for (int64_t part = 1; !best && part <= kMostColumnTiles; part *= 2) {
    t.column_tiles = ceil_div(all_tiles, ceil_div(all_tiles, kMostColumnTiles / part));
    const bool whole_bands = pass != Pass::kWeightGradient || t.splits() == 1;
    t.bands = largest_divisor(t.groups / t.merged,
                              whole_bands ? kSliceChannels / part / round_up(band, kChunk) : 1);
    t.own_steps = ceil_div(t.steps(), kMostTeams / t.bands);
    if (t.slices() > kMostSlices) break;
    each_tile(t, [&] {
      const double cycles = place(gpu, t);
      if (cycles >= least) return;
      least = cycles;
      best = t;
    });
  }
  return best;
}

Shape DirectTiling::tiles() const {
  Shape counts;
  for (const Axis& axis : axes) counts.push_back(ceil_div(axis.sites, axis.tile));
  return counts;
}

int64_t DirectTiling::pitch() const {
  return is_narrow() ? band_sources() + band_sources() * axes[2].step % 2
                     : round_up(band_sources(), kChunk);
}

int64_t DirectTiling::lead() const {
  if (!copies_lines()) return 0;
  const int64_t vector = line_vector(*this);
  return (vector - axes[2].source_before * band_sources() % vector) % vector;
}

int64_t DirectTiling::line_chunks() const {
  return ceil_div(lead() % 2 + axes[2].span * pitch(), kChunk);
}

DirectTiling::Box DirectTiling::source_box() const {
  const Shape sizes{extent(axes[0]), extent(axes[1]), extent(axes[2])};
  if (!is_narrow())
    return box_of_chunks(sizes, bands, band_sources(), std::gcd(kChunk, band_sources()));
  if (!copies_lines()) return box_of(sizes, 1, band_sources(), 1, 2 * pitch());
  const int64_t vector = line_vector(*this);
  return box_of(sizes.with(2, ceil_div(lead() + sizes[2] * band_sources(), vector)), 1, vector,
                vector, 2 * vector);
}

DirectTiling::Box DirectTiling::target_box() const {
  return box_of_chunks({axes[0].tile, axes[1].tile, axes[2].tile}, bands,
                       std::min(band_targets(), kChunk * column_tiles),
                       std::gcd(kChunk, band_targets()));
}

int64_t DirectTiling::shared_bytes() const {
  return source_box().bytes + (pass == Pass::kWeightGradient
                                   ? target_box().bytes
                                   : bands * steps() * axes[1].span * column_tiles * kWarp * 8);
}

std::string DirectTiling::source() const {
  std::ostringstream out;
  out << "struct Problem {\n  using T = " << source_type(dtype)
      << ";\n  using Source = " << source_of(source_box())
      << ";\n  using Target = " << source_of(target_box()) << ";\n";
  for (int a = 0; a < prim::kVolumeAxes; ++a) {
    const Axis& axis = axes[a];
    out << "  using " << "DHW"[a] << " = Axis<" << axis.taps << ", " << axis.span << ", "
        << axis.step << ", " << axis.phases << ", " << axis.tile << ">;\n";
  }
  const std::initializer_list<std::pair<const char*, int64_t>> constants = {
      {"kBackward", pass == Pass::kInputGradient},
      {"kGroupSources", group_sources},
      {"kGroupTargets", group_targets},
      {"kMerged", merged},
      {"kBands", bands},
      {"kColumnTiles", column_tiles},
      {"kSplits", splits()},
      {"kRows", rows},
      {"kNarrow", is_narrow()},
      {"kPitch", pitch()},
      {"kLead", lead()},
      {"kLineChunks", line_chunks()},
      {"kStoreVector", std::gcd(std::gcd(kChunk, 2 * column_tiles), band_targets())},
      {"kOwnSteps", own_steps},
      {"kWarps", warps},
      {"kResidents", residents}};
  for (const auto& [name, value] : constants)
    out << "  static constexpr int " << name << " = " << value << ";\n";
  out << "};\n";
  return out.str();
}

}  // namespace mezzo::cuda
