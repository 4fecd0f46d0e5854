#pragma once

#include "direct_tiles.cuh"
#include "epilogue.cuh"

// A convolution's output, or its input's gradient. A block keeps its slice of the weights in shared
// memory while it works through tiles. Its GEMMs have a row for each strip.

template <class Epilogue>
struct DirectArguments {
  Volume source, target;
  TileGrid tiles;
  const unsigned short* weight;
  Epilogue epilogue;
};

/// Columns are dealt so that those of one lane's sums are neighbours, and it stores them at once.
/// No store is as wide as three tiles, so there the third is dealt by itself.
template <class P>
constexpr unsigned kTilesDealtTogether = P::kColumnTiles == 3 ? 2 : P::kColumnTiles;

/// The first of the two columns of a slice that lane `t` of a quad sums in a tile.
template <class P>
__device__ unsigned dealt_column(unsigned tile, unsigned t) {
  constexpr unsigned kTogether = kTilesDealtTogether<P>;
  return tile < kTogether ? (t * kTogether + tile) * 2 : tile * kChunk + t * 2;
}

/// Lays the weights out as right-hand factors, by [band, step, line, column tile, lane].
template <class P>
__device__ void load_weights(uint2* factors, const unsigned short* weight) {
  constexpr unsigned kTiles = P::kColumnTiles, kSpan = P::H::kSpan;
  const unsigned g = threadIdx.x % kWarp / 4, t = threadIdx.x % 4;
#pragma unroll 4
  for (unsigned i = threadIdx.x / kWarp; i < P::kBands * P::kSteps * kSpan * kTiles;
       i += P::kWarps) {
    const unsigned line = i / kTiles % kSpan, step = i / kTiles / kSpan % P::kSteps,
                   band = P::first_band(blockIdx.y) + i / kTiles / kSpan / P::kSteps,
                   column =
                       P::first_column(blockIdx.y) + dealt_column<P>(i % kTiles, g / 2) + g % 2;
    unsigned values[4];
#pragma unroll
    for (int k = 0; k < 4; ++k) {
      const int index = P::weight_index(band, column, 2 * step + k / 2, 2 * t + k % 2, line);
      values[k] = index < 0 ? 0 : __ldg(weight + index);
    }
    factors[i * kWarp + threadIdx.x % kWarp] = {values[0] | values[1] << 16,
                                                values[2] | values[3] << 16};
  }
}

/// Sums the windows of 16 strips. Each line of the source is loaded once for all the rows that read
/// it.
template <class P>
__device__ void multiply_strips(float (&sums)[P::kRows][P::kColumnTiles][4], const char* box,
                                const uint2* factors, int band, int first_strip) {
  using H = P::H;
  const int lane = threadIdx.x % kWarp;
  const auto window = [&](int strip) { return box + P::window_offset(band, first_strip + strip); };
  const char *own = P::kNarrow ? window(lane / 4) + lane % 4 * 4 : window(lane % kStripsAtOnce),
             *other = window(lane / 4 + 8) + lane % 4 * 4;
  factors += band * P::kSteps * H::kSpan * P::kColumnTiles * kWarp + lane;
#pragma unroll 1
  for (int step = 0; step < P::kSteps; ++step) {
    unsigned b[H::kSpan][P::kColumnTiles][2];
#pragma unroll
    for (int i = 0; i < H::kSpan * P::kColumnTiles; ++i, factors += kWarp) {
      const uint2 both = *factors;
      b[i / P::kColumnTiles][i % P::kColumnTiles][0] = both.x;
      b[i / P::kColumnTiles][i % P::kColumnTiles][1] = both.y;
    }
    const int first = P::chunk_offset(2 * step + (P::kNarrow ? 0 : lane / kStripsAtOnce)),
              second = P::chunk_offset(2 * step + 1);
#pragma unroll
    for (int line = 0; line < P::kLines; ++line) {
      const int down = line * P::Source::kLineBytes;
      unsigned a[4];
      if constexpr (P::kNarrow) {
#pragma unroll
        for (int i = 0; i < 4; ++i)
          a[i] = word_at((i % 2 == 0 ? own : other) + (i < 2 ? first : second) + down);
      } else {
        load_matrices(a, shared_address(own) + first + down);
      }
      P::each_reader(line, [&](int row, int at) {
#pragma unroll
        for (int tile = 0; tile < P::kColumnTiles; ++tile)
          multiply_add<typename P::T>(sums[row][tile], a, b[at][tile]);
      });
    }
  }
}

/// Stores kTiles column tiles that were dealt together.
template <class P, int kFirstTile, int kTiles, class Epilogue>
__device__ void store_strips(const float (&sums)[P::kRows][P::kColumnTiles][4],
                             const DirectArguments<Epilogue>& arguments, int sample, Place corner,
                             int band, int first_strip) {
  constexpr int kLanes = P::kTargetVector < 2 * kTiles ? P::kTargetVector : 2 * kTiles;
  using Values = typename Epilogue::template Result<typename P::T, kLanes>;
  const Volume& target = arguments.target;
#pragma unroll
  for (int first = 2 * kFirstTile; first < 2 * (kFirstTile + kTiles); first += kLanes) {
    const unsigned column =
        P::first_column(blockIdx.y) + dealt_column<P>(first / 2, threadIdx.x % 4) + first % 2;
    if (column >= P::kPhases * P::kBandTargets) break;
    const Place phase = P::phases_of(column / P::kBandTargets);
    const int channel =
        (P::first_band(blockIdx.y) + band) * P::kBandTargets + column % P::kBandTargets;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const Place site = P::strip_start(first_strip + threadIdx.x % kWarp / 4 + 8 * half);
      // All of the epilogue's loads come before the first store, which they could not overtake.
      Values values[P::kRows];
      unsigned offsets[P::kRows];
      bool inside[P::kRows];
#pragma unroll
      for (int row = 0; row < P::kRows; ++row) {
        const Place at{corner.d + site.d * P::D::kPhases + phase.d,
                       corner.h + (site.h + row) * P::H::kPhases + phase.h,
                       corner.w + site.w * P::W::kPhases + phase.w};
        inside[row] = target.contains(at);
        offsets[row] = target.offset(sample, at, channel);
        Pack<typename P::T, kLanes> rounded;
#pragma unroll
        for (int i = 0; i < kLanes; ++i) {
          rounded.values[i] =
              convert<typename P::T>(sums[row][(first + i) / 2][2 * half + (first + i) % 2]);
        }
        values[row] = arguments.epilogue.template apply<(P::kFold > 1 ? P::kPositionTargets : 0)>(
            rounded, inside[row] ? offsets[row] : 0, channel);
      }
#pragma unroll
      for (int row = 0; row < P::kRows; ++row) {
        if (inside[row]) arguments.epilogue.store(values[row], target.data, offsets[row] / kLanes);
      }
    }
  }
}

template <class Problem, class Epilogue>
__global__ void __launch_bounds__(Problem::kWarps* kWarp, Problem::kResidents)
    direct_convolution(const __grid_constant__ DirectArguments<Epilogue> arguments) {
  wait_for_earlier_kernels();
  using P = Direct<Problem>;
  char* const box = reinterpret_cast<char*>(direct_memory);
  uint2* const factors = reinterpret_cast<uint2*>(box + P::Source::kBytes);
  P::Source::template clear<P::kThreads>(box);
#pragma unroll 1
  for (unsigned number = blockIdx.x; number < arguments.tiles.count; number += gridDim.x) {
    int sample;
    const Place tile = arguments.tiles.locate(number, sample);
    __syncthreads();
    P::Source::template load<P::kThreads>(box, arguments.source, sample,
                                          arguments.source.corner(tile),
                                          P::first_band(blockIdx.y) * P::kBandSources);
    if (number == blockIdx.x) load_weights<P>(factors, arguments.weight);
    finish_loading();
#pragma unroll 1
    for (int item = threadIdx.x / kWarp; item < P::kBands * P::kRounds; item += P::kWarps) {
      const int band = item % P::kBands, first_strip = item / P::kBands * kStripsAtOnce;
      if (!P::has_band(P::first_band(blockIdx.y) + band)) continue;
      float sums[P::kRows][P::kColumnTiles][4] = {};
      multiply_strips<P>(sums, box, factors, band, first_strip);
      constexpr int kTogether = kTilesDealtTogether<P>;
      const Place corner = arguments.target.corner(tile);
      store_strips<P, 0, kTogether>(sums, arguments, sample, corner, band, first_strip);
      if constexpr (kTogether < P::kColumnTiles)
        store_strips<P, kTogether, 1>(sums, arguments, sample, corner, band, first_strip);
    }
  }
}
