#pragma once

#include "common.cuh"

// Running sums and products along lines of `length` elements, which lie `inner` apart.

template <class From, class To, class T>
struct ScanArguments {
  int64 lines, length, inner, segment;
  const From* source;
  To* out;
  /// [lines, segments], if there are several. Without `out`, each segment's total is stored here;
  /// with it, this holds their running totals.
  T* totals;

  __device__ int64 start_of(int64 line) const {
    return line / inner * length * inner + line % inner;
  }
};

template <bool kMultiplies, class T>
__device__ T combine(T a, T b) {
  return kMultiplies ? a * b : a + b;
}

/// A thread walks each line.
template <class From, class To, class T, bool kMultiplies>
__global__ void scan_lines(const __grid_constant__ ScanArguments<From, To, T> arguments) {
  const int64 line = static_cast<int64>(blockIdx.x) * blockDim.x + threadIdx.x;
  if (line >= arguments.lines) return;
  T total = kMultiplies;
  int64 offset = arguments.start_of(line);
  for (int64 i = 0; i < arguments.length; ++i, offset += arguments.inner) {
    total = combine<kMultiplies>(total, convert<T>(arguments.source[offset]));
    arguments.out[offset] = convert<To>(total);
  }
}

/// A block walks each segment of a line.
template <class From, class To, class T, bool kMultiplies>
__global__ void scan_segments(const __grid_constant__ ScanArguments<From, To, T> arguments) {
  __shared__ T of_warp[kWarp];
  const int lane = threadIdx.x % kWarp, warp = threadIdx.x / kWarp;
  const int64 segments = (arguments.length + arguments.segment - 1) / arguments.segment;
  const int64 first = blockIdx.x % segments * arguments.segment;
  const int64 end = min(first + arguments.segment, arguments.length);
  const int64 start = arguments.start_of(blockIdx.x / segments);
  const bool stores = arguments.out != nullptr;

  T carry = stores && first > 0 ? arguments.totals[blockIdx.x - 1] : T{kMultiplies};
  for (int64 step = first; step < end; step += blockDim.x) {
    const int64 i = step + threadIdx.x, offset = start + i * arguments.inner;
    T value = i < end ? convert<T>(arguments.source[offset]) : T{kMultiplies};
    for (int distance = 1; distance < kWarp; distance *= 2) {
      const T earlier = __shfl_up_sync(~0U, value, distance);
      if (lane >= distance) value = combine<kMultiplies>(earlier, value);
    }
    __syncthreads();  // The step before may still be reading.
    if (lane == kWarp - 1) of_warp[warp] = value;
    __syncthreads();
    for (int other = 0; other < blockDim.x / kWarp; ++other) {
      if (other == warp) value = combine<kMultiplies>(carry, value);
      carry = combine<kMultiplies>(carry, of_warp[other]);
    }
    if (stores && i < end) arguments.out[offset] = convert<To>(value);
  }
  if (!stores && threadIdx.x == 0) arguments.totals[blockIdx.x] = carry;
}
