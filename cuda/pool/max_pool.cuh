#pragma once

#include "pooling.cuh"

template <class Place, class T, class Real, class Position, bool kKeepsPositions>
__global__ void max_pool(const __grid_constant__ PoolingArguments arguments) {
  wait_for_earlier_kernels();
  Place site(arguments);
  if (!site.locate()) return;
  Real best[Place::kCount];
  decltype(site.template position<Position>({}, {})) where[Place::kCount];
#pragma unroll
  for (int lane = 0; lane < Place::kCount; ++lane) {
    best[lane] = lowest<Real>();
    where[lane] = -1;
  }
  bool is_first = true;
  site.template each<false>([&](auto point, Real /*weight*/) {
    const auto pack = site.template at<T>(kSource, point);
#pragma unroll
    for (int lane = 0; lane < Place::kCount; ++lane) {
      const Real value = convert<Real>(pack.values[lane]);
      if (is_first || value > best[lane] || value != value) {
        best[lane] = value;
        where[lane] = site.template position<Position>(point, site.here());
      }
    }
    is_first = false;
  });
  site.template store<T>(kTarget, best, site.here());
  if (kKeepsPositions) site.template store<Position>(kPositions, where, site.here());
}

/// Ones in each half of the result where that of `value` takes the place of that of `best`.
template <class T>
__device__ unsigned beats_in_pair(unsigned value, unsigned best) {
  unsigned is_greater, is_nan;
  if constexpr (kSame<T, type::float16>) {
    asm("set.gt.u32.f16x2 %0, %1, %2;" : "=r"(is_greater) : "r"(value), "r"(best));
    asm("set.nan.u32.f16x2 %0, %1, %1;" : "=r"(is_nan) : "r"(value));
  } else {
    asm("set.gt.u32.bf16x2 %0, %1, %2;" : "=r"(is_greater) : "r"(value), "r"(best));
    asm("set.nan.u32.bf16x2 %0, %1, %1;" : "=r"(is_nan) : "r"(value));
  }
  return is_greater | is_nan;
}

/// The same for an even number of 16-bit lanes, two at a time, with taps as positions. One at a
/// time, the comparisons take longer than the loads.
template <class Place, class T, class Real, class Position, bool kKeepsPositions>
__global__ void max_pool_in_pairs(const __grid_constant__ PoolingArguments arguments) {
  wait_for_earlier_kernels();
  Place site(arguments);
  if (!site.locate()) return;
  constexpr int kPairs = Place::kCount / 2;
  using Pairs = Pack<unsigned, kPairs>;
  Pairs best = {}, taps = {};
  unsigned is_first = ~0U;
  site.template each<false>([&](auto point, Real /*weight*/) {
    const auto pairs = reinterpret_cast<const Pairs&>(site.template at<T>(kSource, point));
    unsigned tap = 0;
    if constexpr (kKeepsPositions)
      tap = site.template position<Position>(point, site.here()) * 0x10001;
#pragma unroll
    for (int i = 0; i < kPairs; ++i) {
      const unsigned beats = is_first | beats_in_pair<T>(pairs.values[i], best.values[i]);
      best.values[i] = (pairs.values[i] & beats) | (best.values[i] & ~beats);
      taps.values[i] = (tap & beats) | (taps.values[i] & ~beats);
    }
    is_first = 0;
  });
  if (is_first != 0) {
    // A dilated window can miss the volume.
    const unsigned none = convert<T>(lowest<Real>()).bits * 0x10001U;
#pragma unroll
    for (int i = 0; i < kPairs; ++i) best.values[i] = none, taps.values[i] = ~0U;
  }
  reinterpret_cast<Pairs&>(site.template at<T>(kTarget, site.here())) = best;
  int where[Place::kCount];
#pragma unroll
  for (int lane = 0; lane < Place::kCount; ++lane)
    where[lane] = taps.values[lane / 2] >> lane % 2 * 16 & 0xFF;
  if (kKeepsPositions) site.template store<Position>(kPositions, where, site.here());
}

template <class Place, class T, class Real, class Position>
__global__ void max_pool_backward(const __grid_constant__ PoolingArguments arguments) {
  wait_for_earlier_kernels();
  Place site(arguments);
  if (!site.locate()) return;

  Real sums[Place::kCount] = {};
  site.template each<true>([&](auto point, Real /*weight*/) {
    const auto mine = site.template position<Position>(site.here(), point);
    const auto where = site.template at<Position>(kPositions, point);
    const auto pack = site.template at<T>(kSource, point);
#pragma unroll
    for (int lane = 0; lane < Place::kCount; ++lane) {
      if (where.values[lane] == mine) sums[lane] += convert<Real>(pack.values[lane]);
    }
  });
  site.template store<T>(kTarget, sums, site.here());
}

/// Along one axis, the windows that reach into a cell, counted from that of the cell's own number.
template <class Axis>
struct CellWindows {
  static constexpr int kFirst = -((Axis::kSpan - 1) / Axis::kStep), kCount = 1 - kFirst;
  /// Cells start where windows do, so the first may start in the padding.
  static constexpr int kOrigin = -Axis::kMargin;

  /// The tap of window `w` that is the cell's input `i`, or -1.
  static constexpr int tap(int w, int i) {
    const int within = i - (kFirst + w) * Axis::kStep;
    return within < Axis::kSpan && within % Axis::kSpacing == 0 ? within / Axis::kSpacing : -1;
  }
};

/// Adds the gradients of the lanes whose maximum was at `tap`. 16-bit lanes are picked in pairs:
/// unpacked, a cell's windows take so many registers that too few threads run.
template <class T, class Real, int kLanes>
__device__ void add_at_tap(Real (&sums)[kLanes], Pack<T, kLanes> gradients,
                           const Pack<type::uint8, kLanes>& taps, unsigned tap) {
  if constexpr (sizeof(T) == 2 && kLanes % 2 == 0) {
    auto& pairs = reinterpret_cast<Pack<unsigned, kLanes / 2>&>(gradients);
    const auto& tap_pairs = reinterpret_cast<const Pack<unsigned short, kLanes / 2>&>(taps);
#pragma unroll
    for (int i = 0; i < kLanes / 2; ++i) {
      // As float16, small numbers are equal just if their bits are.
      unsigned is_tap;
      asm("set.eq.u32.f16x2 %0, %1, %2;"
          : "=r"(is_tap)
          : "r"(__byte_perm(tap_pairs.values[i], 0, 0x4140)), "r"(tap * 0x10001));
      pairs.values[i] &= is_tap;
    }
#pragma unroll
    for (int lane = 0; lane < kLanes; ++lane) sums[lane] += convert<Real>(gradients.values[lane]);
  } else {
#pragma unroll
    for (int lane = 0; lane < kLanes; ++lane)
      sums[lane] += taps.values[lane] == tap ? convert<Real>(gradients.values[lane]) : 0;
  }
}

/// For short sliding windows, with taps as positions. A thread makes all the inputs of one cell,
/// which is as large as the strides. They lie in the same few windows, at taps that are known when
/// this is compiled, so each window is loaded once and the loads do not wait for each other.
template <class Place, class T, class Real, class Position>
__global__ void max_pool_backward_by_cells(const __grid_constant__ PoolingArguments arguments) {
  wait_for_earlier_kernels();
  Place site(arguments);
  if (!site.locate()) return;
  using Depth = typename Place::DepthAxis;
  using Height = typename Place::HeightAxis;
  using Width = typename Place::WidthAxis;
  using D = CellWindows<Depth>;
  using H = CellWindows<Height>;
  using W = CellWindows<Width>;
  using Point = typename Place::Point;
  constexpr int kLanes = Place::kCount, kWindows = D::kCount * H::kCount * W::kCount;
  const Point cell = site.here();
  const auto is_within = [](const Point& p, const Point& end) {
    return p.d >= 0 && p.h >= 0 && p.w >= 0 && p.d < end.d && p.h < end.h && p.w < end.w;
  };

  Pack<T, kLanes> gradients[kWindows];
  Pack<Position, kLanes> taps[kWindows];
#pragma unroll
  for (int n = 0; n < kWindows; ++n) {
    const Point window{cell.d + D::kFirst + n / W::kCount / H::kCount,
                       cell.h + H::kFirst + n / W::kCount % H::kCount,
                       cell.w + W::kFirst + n % W::kCount};
    gradients[n] = {};
    taps[n] = {};
    if (is_within(window, {site.depth.outputs, site.height.outputs, site.width.outputs})) {
      gradients[n] = site.template at<T>(kSource, window);
      taps[n] = site.template at<Position>(kPositions, window);
    }
  }

#pragma unroll
  for (int i = 0; i < Depth::kStep * Height::kStep * Width::kStep; ++i) {
    const int d = i / Width::kStep / Height::kStep, h = i / Width::kStep % Height::kStep,
              w = i % Width::kStep;
    Real sums[kLanes] = {};
#pragma unroll
    for (int n = 0; n < kWindows; ++n) {
      const int tap_d = D::tap(n / W::kCount / H::kCount, d),
                tap_h = H::tap(n / W::kCount % H::kCount, h), tap_w = W::tap(n % W::kCount, w);
      if (tap_d < 0 || tap_h < 0 || tap_w < 0) continue;
      add_at_tap(sums, gradients[n], taps[n],
                 (tap_d * Height::kTaps + tap_h) * Width::kTaps + tap_w);
    }
    const Point input{cell.d * Depth::kStep + D::kOrigin + d,
                      cell.h * Height::kStep + H::kOrigin + h,
                      cell.w * Width::kStep + W::kOrigin + w};
    if (is_within(input, {site.depth.inputs, site.height.inputs, site.width.inputs}))
      site.template store<T>(kTarget, sums, input);
  }
}
