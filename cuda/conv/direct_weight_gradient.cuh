#pragma once

#include "direct_tiles.cuh"

// A convolution's weight gradient. The source is the input and the target is the output's gradient.
// GEMMs have a row for each element of two chunks, and sum over strips. Each warp keeps the sums
// of a few steps in registers through all its block's tiles, and a second kernel adds up the warps.

template <class Problem>
struct Teams : Direct<Problem> {
  using P = Direct<Problem>;
  /// The warps of a team have the same steps, and share out the strips.
  static constexpr int kBandTeams = (P::kSteps + P::kOwnSteps - 1) / P::kOwnSteps,
                       kTeams = P::kBands * kBandTeams, kMembers = P::kWarps / kTeams;
  /// A lane's sums come in fours.
  static constexpr int kOwnFours = P::kOwnSteps * P::H::kSpan * P::kColumnTiles,
                       kSliceFours = kTeams * kOwnFours * kWarp;
};

struct DirectGradientArguments {
  Volume source, target;
  TileGrid tiles;
  /// [slice, block, member, team, four, lane]
  float4* partials;
};

/// Adds what one step of the windows of 16 strips contributes.
template <class P>
__device__ void multiply_windows(float (&sums)[P::H::kSpan][P::kColumnTiles][4],
                                 const unsigned (&b)[P::kRows][P::kColumnTiles][2], const char* box,
                                 int band, int first_strip, int step) {
  const int lane = threadIdx.x % kWarp;
  const auto window = [&](int strip, int chunk) {
    return box + P::window_offset(band, first_strip + strip) + P::chunk_offset(2 * step + chunk);
  };
  const char *own = P::kNarrow ? window(lane % 4 * 2, lane / 16) + lane / 4 % 4 * 4
                               : window(lane % 8 + lane / 16 * 8, lane / 8 % 2),
             *other = window(lane % 4 * 2 + 8, lane / 16) + lane / 4 % 4 * 4;
#pragma unroll
  for (int line = 0; line < P::kLines; ++line) {
    const int down = line * P::Source::kLineBytes;
    unsigned a[4];
    if constexpr (P::kNarrow) {
      // Words of two neighbouring sites, regrouped: even elements fill the upper rows, odd the
      // lower.
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const char* from = (half == 0 ? own : other) + down;
        const unsigned left = word_at(from), right = word_at(from + P::kSiteBytes);
        a[2 * half] = __byte_perm(left, right, 0x5410);
        a[2 * half + 1] = __byte_perm(left, right, 0x7632);
      }
    } else {
      load_matrices<true>(a, shared_address(own) + down);
    }
    P::each_reader(line, [&](int row, int at) {
#pragma unroll
      for (int tile = 0; tile < P::kColumnTiles; ++tile)
        multiply_add<typename P::T>(sums[at][tile], a, b[row][tile]);
    });
  }
}

template <class Problem>
__global__ void __launch_bounds__(Problem::kWarps* kWarp, Problem::kResidents)
    direct_weight_gradient(const __grid_constant__ DirectGradientArguments arguments) {
  wait_for_earlier_kernels();
  using P = Teams<Problem>;
  using Target = P::Target;
  char *const box = reinterpret_cast<char*>(direct_memory), *const grads = box + P::Source::kBytes;
  P::Source::template clear<P::kThreads>(box);
  const int lane = threadIdx.x % kWarp, warp = threadIdx.x / kWarp, team = warp % P::kTeams,
            band = team / P::kBandTeams, first_step = team % P::kBandTeams * P::kOwnSteps;

  float sums[P::kOwnSteps][P::H::kSpan][P::kColumnTiles][4] = {};
#pragma unroll 1
  for (unsigned number = blockIdx.x; number < arguments.tiles.count; number += gridDim.x) {
    int sample;
    const Place tile = arguments.tiles.locate(number, sample);
    const int first_band = P::first_band(blockIdx.y);
    __syncthreads();
    Target::template load<P::kThreads>(grads, arguments.target, sample,
                                       arguments.target.corner(tile),
                                       first_band * P::kBandTargets + P::first_column(blockIdx.y));
    P::Source::template load<P::kThreads>(
        box, arguments.source, sample, arguments.source.corner(tile), first_band * P::kBandSources);
    finish_loading();
#pragma unroll 1
    for (int round = warp / P::kTeams; round < P::kRounds; round += P::kMembers) {
      const Place site = P::strip_start(round * kStripsAtOnce + lane % kStripsAtOnce);
      const unsigned strip = shared_address(grads) + band * Target::kBandBytes +
                             site.d * Target::kLayerBytes + site.h * Target::kLineBytes +
                             site.w * Target::kPositionBytes;
      unsigned b[P::kRows][P::kColumnTiles][2];
#pragma unroll
      for (int i = 0; i < P::kRows * P::kColumnTiles; ++i) {
        const int row = i / P::kColumnTiles, column_tile = i % P::kColumnTiles;
        load_matrices<true>(b[row][column_tile],
                            strip + row * Target::kLineBytes + column_tile * kChunkBytes);
      }
#pragma unroll
      for (int i = 0; i < P::kOwnSteps; ++i) {
        if (first_step + i < P::kSteps)
          multiply_windows<P>(sums[i], b, box, band, round * kStripsAtOnce, first_step + i);
      }
    }
  }
  float4* partial =
      arguments.partials + lane +
      ((blockIdx.y * gridDim.x + blockIdx.x) * P::kWarps + warp) * P::kOwnFours * kWarp;
#pragma unroll
  for (int i = 0; i < P::kOwnFours; ++i) {
    const float (&four)[4] = sums[i / P::kColumnTiles / P::H::kSpan]
                                 [i / P::kColumnTiles % P::H::kSpan][i % P::kColumnTiles];
    partial[i * kWarp] = {four[0], four[1], four[2], four[3]};
  }
}

struct DirectTotalArguments {
  const float* partials;
  /// How many times over a slice's sums are there.
  int64 copies;
  /// One gradient for each place in a fold.
  void* weight;
  int64 weight_count, is_float32;
};

/// A block totals 32 neighbouring sums of a slice, and stores those that belong to a weight.
template <class Problem>
__global__ void direct_weight_total(const __grid_constant__ DirectTotalArguments arguments) {
  wait_for_earlier_kernels();
  using P = Teams<Problem>;
  constexpr int kSliceSums = 4 * P::kSliceFours;
  __shared__ float of_warp[kWarp][kWarp];
  const unsigned warp = threadIdx.x / kWarp, warps = blockDim.x / kWarp, copies = arguments.copies,
                 number = blockIdx.x * kWarp + threadIdx.x % kWarp;
  const float* partial = arguments.partials + blockIdx.y * copies * kSliceSums + number;
  float total = 0;
#pragma unroll 8
  for (unsigned copy = warp; copy < copies; copy += warps) total += partial[copy * kSliceSums];
  of_warp[warp][threadIdx.x % kWarp] = total;
  __syncthreads();
  if (warp > 0) return;
  for (unsigned other = 1; other < warps; ++other) total += of_warp[other][threadIdx.x];

  const unsigned lower = number / 2 % 2, t = number / 4 % 4, g = number / 16 % 8,
                 four = number / (4 * kWarp) % P::kOwnFours,
                 team = number / (4 * kWarp) / P::kOwnFours,
                 step = team % P::kBandTeams * P::kOwnSteps + four / P::kColumnTiles / P::H::kSpan;
  const int column =
      P::first_column(blockIdx.y) + four % P::kColumnTiles * kChunk + 2 * t + number % 2;
  int index =
      P::weight_index(P::first_band(blockIdx.y) + team / P::kBandTeams, column,
                      2 * step + (P::kNarrow ? g / 4 : lower), P::kNarrow ? g % 4 * 2 + lower : g,
                      four / P::kColumnTiles % P::H::kSpan);
  if (index < 0) return;
  index += P::place_in_fold(column) * arguments.weight_count;
  if (arguments.is_float32) {
    static_cast<float*>(arguments.weight)[index] = total;
  } else {
    static_cast<P::T*>(arguments.weight)[index] = convert<typename P::T>(total);
  }
}
