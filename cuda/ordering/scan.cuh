#pragma once

#include "common.cuh"
#include "cub.cuh"

// Running sums and products along lines whose elements lie `inner` apart. A team of threads walks
// each segment of a line: a single thread, a part of a warp, or a whole block.

template <class From, class To, class T>
struct ScanArguments {
  int64 teams, length, inner, segment, segments, reverse;
  const From* source;
  To* out;
  /// [outer, segments, inner], if there are several segments. Without `out`, each one's total is
  /// stored here; with it, they are read.
  T* totals;
};

template <class T, bool kMultiplies, int kTeam>
struct Scanner {
  static constexpr int kLanes = kTeam < kWarp ? kTeam : kWarp, kWarps = kTeam / kLanes;
  static constexpr T kIdentity = kMultiplies ? 1 : 0;

  __device__ static T combine(T a, T b) { return kMultiplies ? a * b : a + b; }

  /// Scans the team's values in place, after `carry`, which becomes their last. A warp's values are
  /// neighbours, and within them each item of its lanes.
  template <int kItems>
  __device__ static void scan(T (&values)[kItems], T& carry) {
    T sum = kWarps > 1 ? kIdentity : carry;
#pragma unroll
    for (T& value : values) {
      T total = value;
      if constexpr (kLanes > 1) {
        // Lanes exchange values by shuffles, and leave this storage alone.
        __shared__ typename cub::WarpScan<T, kLanes>::TempStorage storage;
        cub::WarpScan<T, kLanes>(storage).InclusiveScan(
            value, value, [](T a, T b) { return combine(a, b); }, total);
      }
      value = combine(sum, value);
      sum = combine(sum, total);
    }
    if constexpr (kWarps > 1) {
      __shared__ T of_warp[kWarps];
      __syncthreads();  // The step before may still be reading.
      of_warp[threadIdx.x / kWarp] = sum;
      __syncthreads();
      T before = carry;
#pragma unroll
      for (int warp = 0; warp < kWarps; ++warp) {
        if (warp == threadIdx.x / kWarp) before = carry;
        carry = combine(carry, of_warp[warp]);
      }
#pragma unroll
      for (T& value : values) value = combine(before, value);
    } else {
      carry = sum;
    }
  }

  /// Scans `count` elements that lie `step` apart, and stores the results unless `out` is null.
  template <int kItems, class From, class To>
  __device__ static void walk(const From* source, To* out, int64 count, int64 step, T& carry) {
    const int first = threadIdx.x % kTeam / kLanes * kLanes * kItems + threadIdx.x % kLanes;
    for (int64 done = 0; done < count; done += kTeam * kItems) {
      const int left = min(count - done, int64{kTeam * kItems}) - first;
      const int64 start = (done + first) * step;
      From loaded[kItems] = {};
      T values[kItems];
#pragma unroll
      for (int i = 0; i < kItems; ++i) {
        if (i * kLanes < left) loaded[i] = source[start + i * kLanes * step];
      }
#pragma unroll
      for (int i = 0; i < kItems; ++i)
        values[i] = i * kLanes < left ? convert<T>(loaded[i]) : kIdentity;
      scan(values, carry);
#pragma unroll
      for (int i = 0; i < kItems; ++i) {
        if (out && i * kLanes < left) out[start + i * kLanes * step] = convert<To>(values[i]);
      }
    }
  }
};

template <class From, class To, class T, bool kMultiplies, int kTeam, int kItems>
__global__ void scan(const __grid_constant__ ScanArguments<From, To, T> arguments) {
  wait_for_earlier_kernels();
  using Team = Scanner<T, kMultiplies, kTeam>;
  const auto& [teams, length, inner, segment, segments, reverse, source, out, totals] = arguments;
  const int64 team = (static_cast<int64>(blockIdx.x) * blockDim.x + threadIdx.x) / kTeam;
  if (team >= teams) return;
  const int64 column = team % inner, part = team / inner % segments,
              outer = team / inner / segments, first = part * segment;
  const int64 start = (outer * length + (reverse ? length - 1 - first : first)) * inner + column;

  T carry = Team::kIdentity;
  if (out && part > 0)
    Team::template walk<4>(totals + team - part * inner, static_cast<T*>(nullptr), part, inner,
                           carry);
  Team::template walk<kItems>(source + start, out ? out + start : nullptr,
                              min(segment, length - first), reverse ? -inner : inner, carry);
  if (!out && threadIdx.x % kTeam == 0) totals[team] = carry;
}
