#pragma once

#include "math.cuh"

// F names the types and the constants of a call, and has the tap's program. F::kLanes neighbouring
// threads share a point, and divide its channels.

template <class Element>
struct Strided {
  Element* data;
  int64 strides[5];
};

template <class F>
struct GridArguments {
  int64 batch, channels, points, sizes[3];
  Strided<const typename F::Input> input;
  Strided<const typename F::Grid> grid;
  /// The result, or its gradient.
  Strided<typename F::Out> out;
  Strided<typename F::T> input_gradient;
  typename F::GridGradient* grid_gradient;
};

/// The taps of a thread's point, along each axis.
template <class F>
struct Point {
  using T = typename F::T;
  using Index = typename F::Index;
  static constexpr int kPixels = F::kTaps * F::kTaps * (F::kAxes == 3 ? F::kTaps : 1);

  Index number, item, place;
  int lane;
  bool exists;
  int positions[F::kAxes][F::kTaps];
  T weights[F::kAxes][F::kTaps], slopes[F::kAxes][F::kTaps];

  __device__ explicit Point(const GridArguments<F>& arguments) {
    const Index thread = static_cast<Index>(blockIdx.x) * blockDim.x + threadIdx.x;
    lane = thread % F::kLanes;
    exists = thread / F::kLanes < arguments.batch * arguments.points;
    number = exists ? thread / F::kLanes : 0;
    item = number / static_cast<Index>(arguments.points);
    place = number % static_cast<Index>(arguments.points);
    const auto& [grid, strides] = arguments.grid;
#pragma unroll
    for (int a = 0; a < F::kAxes; ++a) {
      const T along = convert<T>(
          grid[item * strides[0] + place * strides[1] + (F::kAxes - 1 - a) * strides[2]]);
#pragma unroll
      for (int tap = 0; tap < F::kTaps; ++tap) {
        T results[3][1];
        F::tap(results, {along}, {static_cast<T>(tap)}, {static_cast<T>(arguments.sizes[a])}, {1});
        positions[a][tap] = static_cast<int>(results[0][0]);
        weights[a][tap] = results[1][0];
        slopes[a][tap] = results[2][0];
      }
    }
  }

  __device__ static int tap_of(int pixel, int axis) {
    const int behind = F::kAxes - 1 - axis;
    return pixel / (behind == 2 ? F::kTaps * F::kTaps : behind == 1 ? F::kTaps : 1) % F::kTaps;
  }

  __device__ bool reads(int pixel) const {
    bool inside = true;
#pragma unroll
    for (int a = 0; a < F::kAxes; ++a) inside &= positions[a][tap_of(pixel, a)] >= 0;
    return inside;
  }

  template <class Element>
  __device__ Element* at(const Strided<Element>& x, Index channel, int pixel) const {
    Index offset = 0;
#pragma unroll
    for (int a = 0; a < F::kAxes; ++a)
      offset += positions[a][tap_of(pixel, a)] * static_cast<Index>(x.strides[a + 2]);
    return x.data + (item * static_cast<Index>(x.strides[0]) + offset +
                     channel * static_cast<Index>(x.strides[1]));
  }

  __device__ auto* result(const GridArguments<F>& arguments, Index channel) const {
    const auto& [out, strides] = arguments.out;
    return out + item * strides[0] + channel * strides[1] + place * strides[2];
  }

  /// A pixel's weight, or that weight's slope by the axis `by`.
  __device__ T weight(int pixel, int by = -1) const {
    T product = 1;
#pragma unroll
    for (int a = 0; a < F::kAxes; ++a)
      product *= a == by ? slopes[a][tap_of(pixel, a)] : weights[a][tap_of(pixel, a)];
    return product;
  }
};

template <class F>
__global__ void __launch_bounds__(256)
    grid_sample(const __grid_constant__ GridArguments<F> arguments) {
  wait_for_earlier_kernels();
  using T = typename F::T;
  const Point<F> point(arguments);
  const int channels = point.exists ? arguments.channels : 0;
  // Several channels are read before any is stored, so that their loads are in flight together.
  constexpr int kTogether = Point<F>::kPixels <= 4 ? 4 : 2;
  for (int first = point.lane; first < channels; first += kTogether * F::kLanes) {
    T sums[kTogether] = {};
#pragma unroll
    for (int i = 0; i < kTogether; ++i) {
      const int channel = first + i * F::kLanes;
#pragma unroll
      for (int pixel = 0; pixel < Point<F>::kPixels; ++pixel) {
        const bool reads = channel < channels && point.reads(pixel);
        const T value = reads ? convert<T>(*point.at(arguments.input, channel, pixel)) : 0;
        sums[i] += point.weight(pixel) * value;
      }
    }
#pragma unroll
    for (int i = 0; i < kTogether; ++i) {
      const int channel = first + i * F::kLanes;
      if (channel < channels) *point.result(arguments, channel) = convert<typename F::Out>(sums[i]);
    }
  }
}

/// The input's gradient is added kPack channels at a time, which are then neighbours in its memory.
template <class F, bool kForInput, bool kForGrid, int kPack>
__global__ void __launch_bounds__(256)
    grid_sample_backward(const __grid_constant__ GridArguments<F> arguments) {
  wait_for_earlier_kernels();
  using T = typename F::T;
  const Point<F> point(arguments);
  const int channels = point.exists ? arguments.channels : 0;
  T products[Point<F>::kPixels] = {};
  for (int first = point.lane * kPack; first < channels; first += F::kLanes * kPack) {
    T seeds[kPack];
#pragma unroll
    for (int i = 0; i < kPack; ++i) seeds[i] = convert<T>(*point.result(arguments, first + i));
#pragma unroll
    for (int pixel = 0; pixel < Point<F>::kPixels && kForGrid; ++pixel) {
#pragma unroll
      for (int i = 0; i < kPack; ++i) {
        const T value =
            point.reads(pixel) ? convert<T>(*point.at(arguments.input, first + i, pixel)) : 0;
        products[pixel] += seeds[i] * value;
      }
    }
#pragma unroll
    for (int pixel = 0; pixel < Point<F>::kPixels && kForInput; ++pixel) {
      if (!point.reads(pixel)) continue;
      T* sum = point.at(arguments.input_gradient, first, pixel);
      const T weight = point.weight(pixel);
      if constexpr (kPack == 4) {
        asm volatile("red.global.add.v4.f32 [%0], {%1, %2, %3, %4};" ::"l"(sum),
                     "f"(seeds[0] * weight), "f"(seeds[1] * weight), "f"(seeds[2] * weight),
                     "f"(seeds[3] * weight));
      } else {
        __builtin_assume(__isGlobal(sum));
        atomicAdd(sum, seeds[0] * weight);
      }
    }
  }
#pragma unroll
  for (int a = 0; a < F::kAxes && kForGrid; ++a) {
    T slope = 0;
#pragma unroll
    for (int pixel = 0; pixel < Point<F>::kPixels; ++pixel)
      slope += point.reads(pixel) ? products[pixel] * point.weight(pixel, a) : 0;
    slope = sum_across_lanes<F::kLanes>(slope);
    if (point.exists && point.lane == 0) {
      arguments.grid_gradient[(point.number + 1) * F::kAxes - 1 - a] =
          convert<typename F::GridGradient>(slope);
    }
  }
}
