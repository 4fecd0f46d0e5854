#pragma once

#include "sliding_epilogue.cuh"

/// Makes a run of the target. `next` holds the sources of `step`, its first.
template <class P, class Epilogue>
void slide(const Strip<P>& strip, int step, auto& next, const float* filters, Epilogue& epilogue) {
  using S = Strip<P>;
  using H = typename P::H;
  constexpr int kLanes = P::kLanes, kStrip = P::kStrip, kRows = H::kDepth * H::kTargets;
  float weights[S::kTaps][kLanes];
#pragma unroll
  for (int i = 0; i < S::kTaps * kLanes; ++i)
    weights[i % S::kTaps][i / S::kTaps] = filters[S::pack() * kLanes * S::kTaps + i];

  // The rows that a step's sources meet, from its own on.
  float sums[kRows][kStrip][kLanes] = {};
  const auto take_step = [&](auto add_sources) {
    typename Epilogue::Row inputs[H::kTargets];
#pragma unroll
    for (int i = 0; i < H::kTargets; ++i) epilogue.load(inputs[i], H::first_target(step) + i);
#pragma unroll
    for (int i = 0; i < kRows * kStrip * kLanes; ++i) {
      const int row = i / kLanes / kStrip, column = i / kLanes % kStrip, lane = i % kLanes;
      sums[row][column][lane] =
          row + H::kTargets < kRows ? sums[(row + H::kTargets) % kRows][column][lane] : 0;
    }
    add_sources();
#pragma unroll
    for (int i = 0; i < H::kTargets; ++i) {
      const int row = H::first_target(step) + i;
      if (step >= strip.begin && static_cast<unsigned>(row) < strip.target.height)
        epilogue.finish(inputs[i], row, sums[i]);
    }
  };

  const auto has_targets = [&] {
    return step < strip.end && H::first_target(step) < strip.target.height;
  };
#pragma unroll 1
  for (; has_targets() && H::first_source(step) < strip.source.height; ++step) {
    float values[H::kSources][S::kSpan][kLanes];
#pragma unroll
    for (int i = 0; i < H::kSources; ++i) S::widen(values[i], next[i]);
    strip.load_sources(next, step + 1);
    take_step([&] {
      S::each_product(values, [&](int row, int column, int tap, const float (&value)[kLanes]) {
#pragma unroll
        for (int lane = 0; lane < kLanes; ++lane)
          sums[row][column][lane] += weights[tap][lane] * value[lane];
      });
    });
  }
  // Below the source there is nothing more to add.
#pragma unroll 1
  for (; has_targets(); ++step) take_step([] {});
}

template <class Epilogue>
struct SlidingRegionArguments {
  SlidingArguments strips;
  typename Epilogue::Arguments epilogue;
};

/// The output or the input's gradient.
template <class P, class Loads>
__global__ void __launch_bounds__(P::kThreads, P::kResidents) sliding_depthwise(
    const __grid_constant__ SlidingRegionArguments<SlidingEpilogue<P, Loads>> arguments) {
  wait_for_earlier_kernels();
  using S = Strip<P>;
  using H = typename P::H;
  const S strip(arguments.strips, 0);
  const int step = max(strip.begin - (H::kDepth - 1), H::kFirstStep);
  typename S::Words next[H::kSources][S::kSpan];
  if (strip.exists) strip.load_sources(next, step);
  SlidingEpilogue<P, Loads> epilogue(arguments.epilogue, strip);

  // A filter's taps are neighbours in memory, so the block reads them in order and deals them out.
  __shared__ float filters[S::kSliceChannels * S::kTaps];
  const auto* weight = static_cast<const typename P::T*>(arguments.strips.other);
#pragma unroll 8
  for (int i = threadIdx.x; i < S::count_channels() * S::kTaps; i += P::kThreads)
    filters[i] = convert<float>(weight[S::first_channel() * S::kTaps + i]);
  __syncthreads();
  if (strip.exists) slide(strip, step, next, filters, epilogue);
  epilogue.add_up();
}
