#pragma once

#include "loop.cuh"
#include "windows.cuh"

// Each thread makes kLanes neighbouring channels at one position of the target, and gathers what
// they depend on. So backward passes need no atomics, and their sums have a fixed order.

struct PoolingArguments {
  Axis axes[3];
  /// Over the target. The slots are the source, the target and the positions of maxima.
  LoopArguments<5, 3> loop;
  int64 threads;
};

/// A thread's place. The loop is over [n, d, h, w, c] if kChannelsLast, else over [n, c, d, h, w].
template <class Index, int kLanes, bool kChannelsLast, class Depth, class Height, class Width>
struct Site {
  static constexpr int kCount = kLanes, kChannel = kChannelsLast ? 4 : 1,
                       kDepth = kChannelsLast ? 1 : 2;
  using DepthAxis = Depth;
  using HeightAxis = Height;
  using WidthAxis = Width;
  struct Point {
    Index d, h, w;
  };

  const PoolingArguments& arguments;
  const Depth depth;
  const Height height;
  const Width width;
  Chunk<Index, 5, kLanes> chunk;

  __device__ explicit Site(const PoolingArguments& given)
      : arguments(given), depth(given.axes[0]), height(given.axes[1]), width(given.axes[2]) {}

  /// False for a thread that has no work.
  __device__ bool locate() {
    const int64 number = static_cast<int64>(blockIdx.x) * blockDim.x + threadIdx.x;
    if (number >= arguments.threads) return false;
    chunk.locate(number, arguments.loop.sizes, arguments.loop.length);
    return true;
  }
  __device__ Point here() const {
    return {chunk.at[kDepth], chunk.at[kDepth + 1], chunk.at[kDepth + 2]};
  }

  /// This thread's channels of a slot, at any position.
  template <class T>
  __device__ Pack<T, kLanes>& at(int slot, Point p) const {
    const Slot<5>& tensor = arguments.loop.slots[slot];
    const auto along = [&](int dim, Index i) {
      return i * static_cast<Index>(tensor.strides[dim]);
    };
    const Index offset = along(0, chunk.at[0]) + along(kChannel, chunk.at[kChannel]) +
                         along(kDepth, p.d) + along(kDepth + 1, p.h) + along(kDepth + 2, p.w);
    return *reinterpret_cast<Pack<T, kLanes>*>(reinterpret_cast<T*>(tensor.word) + offset);
  }

  /// Calls visit(point, weight) for each position of the source that this one depends on.
  template <bool kBackward, class Visit>
  __device__ void each(Visit visit) const {
    const auto along = [](const auto& axis, Index from, auto inner) {
      kBackward ? axis.targets(from, inner) : axis.sources(from, inner);
    };
    along(depth, here().d, [&](Index d, auto d_weight) {
      along(height, here().h, [&](Index h, auto h_weight) {
        along(width, here().w, [&](Index w, auto w_weight) {
          visit(Point{d, h, w}, d_weight * h_weight * w_weight);
        });
      });
    });
  }

  __device__ auto count(Point output) const {
    return depth.count(output.d) * height.count(output.h) * width.count(output.w);
  }
  /// How a maximum at `input` is noted for the window of `output`. See prim::MaxPool.
  template <class Position>
  __device__ auto position(Point input, Point output) const {
    if constexpr (kSame<Position, type::uint8>) {
      const int row = depth.tap(input.d, output.d) * Height::kTaps + height.tap(input.h, output.h);
      return row * Width::kTaps + width.tap(input.w, output.w);
    } else {
      const auto size = [&](int axis) {
        return static_cast<Position>(arguments.axes[axis].inputs);
      };
      return static_cast<Position>((input.d * size(1) + input.h) * size(2) + input.w);
    }
  }

  template <class T, class Real>
  __device__ void store(int slot, const Real (&values)[kLanes], Point p) const {
    Pack<T, kLanes> pack;
#pragma unroll
    for (int lane = 0; lane < kLanes; ++lane) pack.values[lane] = convert<T>(values[lane]);
    at<T>(slot, p) = pack;
  }
};

enum PoolingSlot { kSource, kTarget, kPositions };

/// kDivisor is 0 where windows differ in size.
template <class Place, class T, class Real, bool kBackward, int64 kDivisor>
__global__ void resample(const __grid_constant__ PoolingArguments arguments) {
  wait_for_earlier_kernels();
  Place site(arguments);
  if (!site.locate()) return;
  Real sums[Place::kCount] = {};
  site.template each<kBackward>([&](auto point, Real weight) {
    const auto pack = site.template at<T>(kSource, point);
    if (kBackward && kDivisor == 0) weight /= site.count(point);
#pragma unroll
    for (int lane = 0; lane < Place::kCount; ++lane)
      sums[lane] += weight * convert<Real>(pack.values[lane]);
  });
  if (kDivisor != 0 || !kBackward) {
    const Real divisor = kDivisor != 0 ? kDivisor : site.count(site.here());
#pragma unroll
    for (Real& sum : sums) sum /= divisor;
  }
  site.template store<T>(kTarget, sums, site.here());
}
