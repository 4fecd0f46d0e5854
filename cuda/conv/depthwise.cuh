#pragma once

#include "common.cuh"

// Convolutions with one channel in each group. A thread works on kLanes neighbouring channels.
// Volumes are dense and channels-last, with under 2^31 elements, and weights are [taps, channels].

template <int kTaps, int kStride, int kPadding, int kDilation>
struct Filter {
  static constexpr int kSize = kTaps, kUnrolled = kSize <= 7 ? kSize : 1;

  /// The position in the source that `tap` joins to `at` in the target; negative for none. The
  /// target is the output, or with kBackward the input.
  template <bool kBackward>
  __device__ static int source(int at, int tap, int sources) {
    const int shift = tap * kDilation - kPadding;
    if (kBackward && (at - shift) % kStride != 0) return -1;
    const int found = kBackward ? (at - shift) / kStride : at * kStride + shift;
    return found < sources ? found : -1;
  }
};

struct DepthwiseArguments {
  void *source, *weight, *target;
  int64 source_sizes[3], target_sizes[3];
  /// Of the target, and in each of its positions.
  int64 positions, packs;
  /// For the weight's gradient: the number of positions that a thread sums over.
  int64 run;
};

struct Coordinates {
  int n, d, h, w;

  __device__ Coordinates(unsigned position, const int64 (&sizes)[3]) {
    const unsigned depth = sizes[0], height = sizes[1], width = sizes[2];
    const unsigned line = position / width, plane = line / height;
    w = position % width;
    h = line % height;
    d = plane % depth;
    n = plane / depth;
  }
};

/// The number of a line along the last axis of the source.
__device__ int source_line(const DepthwiseArguments& arguments, int n, int d, int h) {
  return (n * static_cast<int>(arguments.source_sizes[0]) + d) *
             static_cast<int>(arguments.source_sizes[1]) +
         h;
}

template <class Real, class T, int kLanes>
__device__ void add_products(Real (&sums)[kLanes], Pack<T, kLanes> a, Pack<T, kLanes> b) {
#pragma unroll
  for (int lane = 0; lane < kLanes; ++lane)
    sums[lane] += convert<Real>(a.values[lane]) * convert<Real>(b.values[lane]);
}

/// The output from the input, or with kBackward the input's gradient from the output's.
template <class T, class Real, int kLanes, class Depth, class Height, class Width, bool kBackward>
__global__ void depthwise(const __grid_constant__ DepthwiseArguments arguments) {
  wait_for_earlier_kernels();
  using Channels = Pack<T, kLanes>;
  const unsigned number = blockIdx.x * blockDim.x + threadIdx.x, packs = arguments.packs;
  if (number / packs >= arguments.positions) return;
  const Coordinates at(number / packs, arguments.target_sizes);
  const Channels* source = static_cast<const Channels*>(arguments.source) + number % packs;
  const Channels* weight = static_cast<const Channels*>(arguments.weight) + number % packs;
  const int width = arguments.source_sizes[2];

  Real sums[kLanes] = {};
  for (int i = 0; i < Depth::kSize; ++i) {
    const int d = Depth::template source<kBackward>(at.d, i, arguments.source_sizes[0]);
    for (int j = 0; j < Height::kSize; ++j) {
      const int h = Height::template source<kBackward>(at.h, j, arguments.source_sizes[1]);
      if (d < 0 || h < 0) continue;
      const int first = source_line(arguments, at.n, d, h) * width;
#pragma unroll Width::kUnrolled
      for (int k = 0; k < Width::kSize; ++k) {
        const int w = Width::template source<kBackward>(at.w, k, width);
        const int tap = (i * Height::kSize + j) * Width::kSize + k;
        if (w >= 0) add_products(sums, source[(first + w) * packs], weight[tap * packs]);
      }
    }
  }
  Channels result;
#pragma unroll
  for (int lane = 0; lane < kLanes; ++lane) result.values[lane] = convert<T>(sums[lane]);
  static_cast<Channels*>(arguments.target)[number] = result;
}

/// Reads the input as the source and the output's gradient as the target. A thread sums one row of
/// taps over one run of positions, into a weight of [runs, taps, channels] in the compute type.
template <class T, class Real, int kLanes, class Depth, class Height, class Width>
__global__ void depthwise_weight_gradient(const __grid_constant__ DepthwiseArguments arguments) {
  wait_for_earlier_kernels();
  using Channels = Pack<T, kLanes>;
  constexpr int kRows = Depth::kSize * Height::kSize;
  const unsigned number = blockIdx.x * blockDim.x + threadIdx.x, packs = arguments.packs;
  const unsigned pack = number % packs, row = number / packs % kRows;
  const int64 begin = number / packs / kRows * arguments.run;
  if (begin >= arguments.positions) return;
  const int end = min(begin + arguments.run, arguments.positions);
  const Channels* input = static_cast<const Channels*>(arguments.source) + pack;
  const Channels* grad = static_cast<const Channels*>(arguments.target) + pack;
  const int width = arguments.source_sizes[2];

  Real sums[Width::kSize][kLanes] = {};
  for (int position = begin, count = 0; position < end; position += count) {
    const Coordinates at(position, arguments.target_sizes);
    count = min(end - position, static_cast<int>(arguments.target_sizes[2]) - at.w);
    const int d =
        Depth::template source<false>(at.d, row / Height::kSize, arguments.source_sizes[0]);
    const int h =
        Height::template source<false>(at.h, row % Height::kSize, arguments.source_sizes[1]);
    if (d < 0 || h < 0) continue;
    const int first = source_line(arguments, at.n, d, h) * width;
    for (int step = 0; step < count; ++step) {
      const Channels factor = grad[(position + step) * packs];
#pragma unroll
      for (int k = 0; k < Width::kSize; ++k) {
        const int w = Width::template source<false>(at.w + step, k, width);
        if (w >= 0) add_products(sums[k], input[(first + w) * packs], factor);
      }
    }
  }
  Real* partial = static_cast<Real*>(arguments.weight);
#pragma unroll
  for (int k = 0; k < Width::kSize; ++k) {
    const int64 offset = (static_cast<int64>(number / packs) * Width::kSize + k) * packs + pack;
#pragma unroll
    for (int lane = 0; lane < kLanes; ++lane) partial[offset * kLanes + lane] = sums[k][lane];
  }
}
