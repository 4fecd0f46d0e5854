#pragma once

#include "common.cuh"

// The kinds of prim::Window, for one axis. In each, `sources(o, visit)` calls visit(i, weight) for
// the inputs that output o reads, `targets(i, visit)` calls visit(o, weight) for the outputs that
// read input i, and `count(o)` is what an average divides by.

struct Axis {
  int64 inputs, outputs;
  double scale;
};

template <class Index, class Real, int kSize, int kStride, int kPadding, int kDilation,
          bool kCountsPadding>
struct Sliding {
  Index inputs, outputs;
  __device__ explicit Sliding(const Axis& axis) : inputs(axis.inputs), outputs(axis.outputs) {}

  static constexpr int kTaps = kSize, kStep = kStride, kMargin = kPadding, kSpacing = kDilation,
                       kSpan = (kSize - 1) * kDilation + 1;
  /// Longer loops would only make the kernel large.
  static constexpr int kUnrolled = kSize <= 4 ? kSize : 1;

  template <class Visit>
  __device__ void sources(Index o, Visit visit) const {
#pragma unroll kUnrolled
    for (int k = 0; k < kSize; ++k) {
      const Index i = o * kStride - kPadding + k * kDilation;
      if ((kPadding == 0 || i >= 0) && i < inputs) visit(i, Real{1});
    }
  }

  template <class Visit>
  __device__ void targets(Index i, Visit visit) const {
    const Index last = (i + kPadding) / kStride;
#pragma unroll kUnrolled
    for (int back = (kSpan - 1) / kStride; back >= 0; --back) {
      const Index o = last - back, within = i + kPadding - o * kStride;
      if (o >= 0 && o < outputs && within < kSpan && within % kDilation == 0) visit(o, Real{1});
    }
  }

  /// Which of the positions that output o reads is input i.
  __device__ int tap(Index i, Index o) const { return (i + kPadding - o * kStride) / kDilation; }

  __device__ Real count(Index o) const {
    const Index start = o * kStride - kPadding;
    if (kCountsPadding) return min(start + kSize, inputs + kPadding) - start;
    return min(start + kSize, inputs) - max(start, Index{0});
  }
};

template <class Index, class Real>
struct Adaptive {
  int64 inputs, outputs;
  __device__ explicit Adaptive(const Axis& axis) : inputs(axis.inputs), outputs(axis.outputs) {}

  /// The parts of `to` that overlap part `at` of `from`.
  __device__ static Index first(Index at, int64 from, int64 to) { return at * to / from; }
  __device__ static Index end(Index at, int64 from, int64 to) {
    return ((at + 1) * to + from - 1) / from;
  }

  template <class Visit>
  __device__ void sources(Index o, Visit visit) const {
    const Index stop = end(o, outputs, inputs);
    for (Index i = first(o, outputs, inputs); i < stop; ++i) visit(i, Real{1});
  }
  template <class Visit>
  __device__ void targets(Index i, Visit visit) const {
    const Index stop = end(i, inputs, outputs);
    for (Index o = first(i, inputs, outputs); o < stop; ++o) visit(o, Real{1});
  }
  __device__ Real count(Index o) const {
    return end(o, outputs, inputs) - first(o, outputs, inputs);
  }
};

/// Nearest, linear or cubic, for 1, 2 or 4 taps.
template <class Index, class Real, int kTaps, bool kCentred>
struct Interpolating {
  Index inputs, outputs;
  Real scale;
  __device__ explicit Interpolating(const Axis& axis)
      : inputs(axis.inputs), outputs(axis.outputs), scale(axis.scale) {}

  __device__ Real coordinate(Index o) const {
    constexpr float kHalf = kCentred ? 0.5F : 0;
    if (kTaps == 1) return (static_cast<float>(o) + kHalf) * static_cast<float>(scale);
    const Real at = (static_cast<Real>(o) + kHalf) * scale - kHalf;
    return kTaps == 2 ? max(at, Real{0}) : at;
  }
  /// The position of a tap, which may lie outside.
  __device__ Index position(Index o, int tap) const {
    return static_cast<Index>(floor(coordinate(o))) - (kTaps - 1) / 2 + tap;
  }
  __device__ Index clamped(Index i) const { return min(max(i, Index{0}), inputs - 1); }

  __device__ static Real weight(Real distance) {
    constexpr Real kA = -0.75;
    const Real x = fabs(distance);
    if (kTaps < 4) return kTaps == 1 ? 1 : 1 - x;
    return x <= 1 ? ((kA + 2) * x - (kA + 3)) * x * x + 1 : kA * (((x - 5) * x + 8) * x - 4);
  }

  template <class Visit>
  __device__ void sources(Index o, Visit visit) const {
#pragma unroll
    for (int tap = 0; tap < kTaps; ++tap) {
      const Index i = position(o, tap);
      visit(clamped(i), weight(i - coordinate(o)));
    }
  }

  /// Rounding allows no closed form, so this walks from an estimate.
  template <class Visit>
  __device__ void targets(Index i, Visit visit) const {
    Index o = min(static_cast<Index>(static_cast<Real>(i) * outputs / inputs), outputs);
    while (o > 0 && clamped(position(o - 1, kTaps - 1)) >= i) --o;
    for (; o < outputs && clamped(position(o, 0)) <= i; ++o) {
      Real total = 0;
      sources(o, [&](Index source, Real share) { total += source == i ? share : 0; });
      if (total != 0) visit(o, total);
    }
  }

  __device__ Real count(Index /*o*/) const { return 1; }
};
