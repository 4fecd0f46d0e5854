#pragma once

#include "epilogue.cuh"
#include "loop.cuh"

// Averages over windows that move one position at a time, on dense volumes. A row, with its
// channels, is one run of memory, so accesses are wide however few the channels are. A thread
// makes one pack of a row at several depths, which share the sums of their planes.

struct BoxPlan {
  /// Along depth, height and width. Outside the source there are zeros.
  int sizes[3], paddings[3];
  /// The elements from one position of a row to the next, or `pack` if that divides them.
  int channels;
  /// The elements of one access, and the depths of one thread.
  int pack, depths;
  /// The true number, if there is an epilogue.
  int epilogue_channels;
};

template <class Epilogue>
struct BoxArguments {
  const void* source;
  void* target;
  /// Depth, height, and the packs in a row.
  int64 from[3], to[3];
  /// The packs of memory that `pack` elements of BoxPlan::channels stand for.
  int64 spacing;
  double scale;
  int64 threads;
  /// Over [volumes, runs of depths, height, packs].
  int64 length;
  Divisor sizes[4];
  Epilogue epilogue;
};

/// Adds the window sums of one row, whose pack `column` is at `row[column]`.
template <class Plan, class Row, class Index, class Real, int kPack>
__device__ void add_row(Real (&sums)[kPack], const Row* row, bool exists, Index column,
                        const auto& arguments) {
  constexpr int kChannels = Plan::kValue.channels, kSize = Plan::kValue.sizes[2];
  constexpr int kBefore = Plan::kValue.paddings[2] * kChannels;
  constexpr int kFirst = kBefore > 0 ? -((kBefore + kPack - 1) / kPack) : -kBefore / kPack;
  constexpr int kLast =
      kFirst + (kPack - 1 + (kSize - 1) * kChannels - kBefore - kFirst * kPack) / kPack;
#pragma unroll
  for (int p = kFirst; p <= kLast; ++p) {
    const Index at = column + p * static_cast<Index>(arguments.spacing);
    const bool inside = exists && at >= 0 && at < static_cast<Index>(arguments.from[2]);
    const Row pack = row[inside ? at : 0];
#pragma unroll
    for (int lane = 0; lane < kPack; ++lane) {
#pragma unroll
      for (int k = 0; k < kSize; ++k) {
        const int element = lane + k * kChannels - kBefore - p * kPack;
        if (element >= 0 && element < kPack)
          sums[lane] += inside ? convert<Real>(pack.values[element]) : 0;
      }
    }
  }
}

template <class Plan, class Epilogue, class T, class Real, class Index>
__global__ void box_filter(const __grid_constant__ BoxArguments<Epilogue> arguments) {
  wait_for_earlier_kernels();
  constexpr int kPack = Plan::kValue.pack, kDepths = Plan::kValue.depths;
  constexpr int kDeep = Plan::kValue.sizes[0], kHigh = Plan::kValue.sizes[1];
  constexpr int kFront = Plan::kValue.paddings[0], kAbove = Plan::kValue.paddings[1];
  using Row = Pack<T, kPack>;
  const int64 number = static_cast<int64>(blockIdx.x) * blockDim.x + threadIdx.x;
  if (number >= arguments.threads) return;
  Chunk<Index, 4, 1> place;
  place.locate(number, arguments.sizes, arguments.length);
  const Index first = place.at[1] * kDepths, line = place.at[2], column = place.at[3];
  const auto row_start = [&](const int64(&sizes)[3], Index d, Index h) {
    const auto size = [&](int axis) { return static_cast<Index>(sizes[axis]); };
    return ((place.at[0] * size(0) + d) * size(1) + h) * size(2);
  };

  Real planes[kDepths + kDeep - 1][kPack] = {};
#pragma unroll
  for (int i = 0; i < kDepths + kDeep - 1; ++i) {
#pragma unroll
    for (int k = 0; k < kHigh; ++k) {
      const Index d = first + i - kFront, h = line + k - kAbove;
      const bool exists = d >= 0 && d < static_cast<Index>(arguments.from[0]) && h >= 0 &&
                          h < static_cast<Index>(arguments.from[1]);
      const Row* row = static_cast<const Row*>(arguments.source) +
                       (exists ? row_start(arguments.from, d, h) : 0);
      add_row<Plan>(planes[i], row, exists, column, arguments);
    }
  }

  // All of the epilogue's loads come before the first store, which they could not overtake.
  typename Epilogue::template Result<T, kPack> packs[kDepths];
  const auto is_inside = [&](int i) { return first + i < static_cast<Index>(arguments.to[0]); };
  const auto place_of = [&](int i) { return row_start(arguments.to, first + i, line) + column; };
#pragma unroll
  for (int i = 0; i < kDepths; ++i) {
    Row averages;
#pragma unroll
    for (int lane = 0; lane < kPack; ++lane) {
      Real sum = planes[i][lane];
#pragma unroll
      for (int k = 1; k < kDeep; ++k) sum += planes[i + k][lane];
      averages.values[lane] = convert<T>(sum * static_cast<Real>(arguments.scale));
    }
    packs[i] = arguments.epilogue.template apply<Plan::kValue.epilogue_channels>(
        averages, is_inside(i) ? place_of(i) * kPack : 0, column * kPack);
  }
#pragma unroll
  for (int i = 0; i < kDepths; ++i) {
    if (is_inside(i)) arguments.epilogue.store(packs[i], arguments.target, place_of(i));
  }
}
