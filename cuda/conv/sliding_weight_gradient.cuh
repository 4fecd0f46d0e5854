#pragma once

#include "sliding_strip.cuh"

struct SlidingGradientArguments {
  SlidingArguments strips;
  /// [parts, channels, taps].
  float* partials;
};

/// Reads the input as the source, which the runs divide, and the output's gradient as the target.
template <class P>
__global__ void __launch_bounds__(P::kThreads, P::kResidents)
    sliding_weight_gradient(const __grid_constant__ SlidingGradientArguments arguments) {
  wait_for_earlier_kernels();
  using S = Strip<P>;
  using H = typename P::H;
  constexpr int kLanes = P::kLanes, kStrip = P::kStrip, kLast = H::kDepth - 1;
  const S strip(arguments.strips, H::kFirstStep);
  float sums[S::kTaps][kLanes] = {};
  if (strip.exists) {
    typename S::Words next[H::kSources][S::kSpan], next_grads[kStrip];
    const auto load_grads = [&](int row) {
      strip.load(next_grads, arguments.strips.other, row, strip.left, strip.target);
    };
    const auto load = [&](int step) {
      load_grads(step + kLast);
      strip.load_sources(next, step);
      strip.template prefetch<kStrip>(arguments.strips.other, sizeof(typename P::T),
                                      step + kLast + S::kStepsAhead, strip.left, strip.target);
    };
    // The rows that a step's sources meet, from its own on.
    float grads[H::kDepth][kStrip][kLanes];
    int step = strip.begin;
#pragma unroll
    for (int i = 0; i < kLast; ++i) {
      load_grads(step + i);
      S::widen(grads[i + 1], next_grads);
    }
    load(step);
#pragma unroll 1
    for (const int end = min(strip.end, strip.target.height); step < end; ++step) {
#pragma unroll
      for (int i = 0; i < kLast * kStrip * kLanes; ++i) {
        const int row = i / kLanes / kStrip, column = i / kLanes % kStrip, lane = i % kLanes;
        grads[row][column][lane] = grads[row + 1][column][lane];
      }
      S::widen(grads[kLast], next_grads);
      float values[H::kSources][S::kSpan][kLanes];
#pragma unroll
      for (int i = 0; i < H::kSources; ++i) S::widen(values[i], next[i]);
      load(step + 1);
      S::each_product(values, [&](int row, int column, int tap, const float (&value)[kLanes]) {
#pragma unroll
        for (int lane = 0; lane < kLanes; ++lane)
          sums[tap][lane] += grads[row][column][lane] * value[lane];
      });
    }
  }

  __shared__ float of_thread[P::kThreads * kLanes * S::kTaps];
#pragma unroll
  for (int i = 0; i < S::kTaps * kLanes; ++i)
    of_thread[threadIdx.x * kLanes * S::kTaps + i] = sums[i % S::kTaps][i / S::kTaps];
  __syncthreads();
  S::template add_up_items<S::kTaps>(of_thread, arguments.partials);
}
