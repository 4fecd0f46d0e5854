#pragma once

#include "common.cuh"

// GEMMs of a matrix and a vector, as lowering/thin_gemm.h describes them. The matrix is read
// once, in runs of kLanes elements, of which kTeam threads take neighbouring ones.

/// A matrix of any strides, in elements.
template <class T>
struct Strided {
  T* data;
  int64 entry_stride, stride;

  __device__ T& at(int64 entry, int64 index) const {
    return data[entry * entry_stride + index * stride];
  }
};

template <class T, class Out, class Sum, int kLanes, int kTeam>
struct ThinGemm {
  /// Its stride is the distance between the runs of memory.
  Strided<const T> matrix;
  Strided<const T> vector;
  Strided<Out> out;
  Strided<const Out> bias;
  int64 results, terms, accumulate;

  using Run = Pack<T, kLanes>;
  /// How many loads a thread has in flight.
  static constexpr int kTogether = 4;

  __device__ static Run run_at(const Strided<const T>& x, int64 entry, int64 index, int64 first) {
    return *reinterpret_cast<const Run*>(&x.at(entry, index) + first);
  }

  __device__ static Sum dot(const Run& a, const Run& b) {
    Sum sum = convert<Sum>(a.values[0]) * convert<Sum>(b.values[0]);
#pragma unroll
    for (int lane = 1; lane < kLanes; ++lane)
      sum += convert<Sum>(a.values[lane]) * convert<Sum>(b.values[lane]);
    return sum;
  }

  /// Returns the result as it is stored.
  __device__ Sum store(int64 entry, int64 result, Sum sum) const {
    Out& place = out.at(entry, result);
    if (bias.data != nullptr) sum += convert<Sum>(bias.at(entry, result));
    if (accumulate) sum += convert<Sum>(place);
    const Out rounded = convert<Out>(sum);
    place = rounded;
    return convert<Sum>(rounded);
  }

  template <int kThreads, int kRows = kTogether>
  static constexpr int kDotsOfBlock = kThreads / kTeam * kRows;

  /// A team for each kRows results: kDotsOfBlock of them, from `first`. Each goes to
  /// `use(result, value)`. With fewer rows, a team loads further along them at once.
  template <int kThreads, int kRows = kTogether, class Use>
  __device__ void take_dots(int64 entry, int64 first, Use use) const {
    constexpr int kAlong = kTogether / kRows, kSpan = kTeam * kLanes;
    const int member = threadIdx.x % kTeam;
    const auto result_of = [&](int i) {
      return first + threadIdx.x / kTeam + i * kThreads / kTeam;
    };
    Sum sums[kRows] = {};
    for (int64 term = member * kLanes; term < terms; term += kAlong * kSpan) {
      Run factors[kAlong], runs[kAlong][kRows];
#pragma unroll
      for (int j = 0; j < kAlong; ++j) {
        const int64 present = j == 0 ? term : min(term + j * kSpan, terms - kLanes);
        factors[j] = run_at(vector, entry, 0, present);
#pragma unroll
        for (int i = 0; i < kRows; ++i)
          runs[j][i] = run_at(matrix, entry, min(result_of(i), results - 1), present);
      }
#pragma unroll
      for (int j = 0; j < kAlong; ++j) {
#pragma unroll
        for (int i = 0; i < kRows; ++i) {
          const Sum part = dot(runs[j][i], factors[j]);
          if (j == 0 || term + j * kSpan < terms) sums[i] += part;
        }
      }
    }
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
#pragma unroll
      for (int distance = kTeam / 2; distance > 0; distance /= 2)
        sums[i] += __shfl_xor_sync(~0U, sums[i], distance);
      if (member == 0 && result_of(i) < results)
        use(result_of(i), store(entry, result_of(i), sums[i]));
    }
  }

  static constexpr int kBlendsOfBlock = kTeam * kLanes;

  /// kBlendsOfBlock results, from `first`. The teams share the terms, and `weight(term)` gives the
  /// vector.
  template <int kThreads, class Weight>
  __device__ void blend(int64 entry, int64 first, Weight weight) const {
    constexpr int kTeams = kThreads / kTeam, kWarps = kThreads / kWarp;
    const int member = threadIdx.x % kTeam;
    const int64 own = min(first + member * kLanes, results - kLanes);
    Sum sums[kLanes] = {};
    for (int64 term = threadIdx.x / kTeam; term < terms; term += kTeams * kTogether) {
      Run runs[kTogether];
      Sum weights[kTogether];
#pragma unroll
      for (int i = 0; i < kTogether; ++i) {
        const int64 present = min(term + i * kTeams, terms - 1);
        runs[i] = run_at(matrix, entry, present, own);
        weights[i] = weight(present);
      }
#pragma unroll
      for (int i = 0; i < kTogether; ++i) {
#pragma unroll
        for (int lane = 0; lane < kLanes; ++lane) {
          if (term + i * kTeams < terms)
            sums[lane] += weights[i] * convert<Sum>(runs[i].values[lane]);
        }
      }
    }

    __shared__ Sum of_warp[kWarps][kBlendsOfBlock];
#pragma unroll
    for (int lane = 0; lane < kLanes; ++lane) {
#pragma unroll
      for (int distance = kWarp / 2; distance >= kTeam; distance /= 2)
        sums[lane] += __shfl_xor_sync(~0U, sums[lane], distance);
      if (threadIdx.x % kWarp < kTeam)
        of_warp[threadIdx.x / kWarp][member * kLanes + lane] = sums[lane];
    }
    __syncthreads();
    for (int i = threadIdx.x; i < kBlendsOfBlock && first + i < results; i += kThreads) {
      Sum sum = 0;
#pragma unroll
      for (int warp = 0; warp < kWarps; ++warp) sum += of_warp[warp][i];
      store(entry, first + i, sum);
    }
  }

  __device__ Sum factor(int64 entry, int64 term) const {
    return convert<Sum>(vector.at(entry, term));
  }
};

template <class Gemm>
struct ThinArguments {
  Gemm gemm;
  int64 blocks_of_entry;
};

/// `kRows` is for dots alone.
template <class Gemm, bool kDots, int kThreads, int kRows>
__global__ void __launch_bounds__(kThreads)
    thin_gemm(const __grid_constant__ ThinArguments<Gemm> arguments) {
  wait_for_earlier_kernels();
  const Gemm& gemm = arguments.gemm;
  const auto blocks = static_cast<unsigned>(arguments.blocks_of_entry);
  const int64 entry = blockIdx.x / blocks, part = blockIdx.x % blocks;
  if constexpr (kDots) {
    gemm.template take_dots<kThreads, kRows>(
        entry, part * Gemm::template kDotsOfBlock<kThreads, kRows>, [](int64, auto) {});
  } else {
    gemm.template blend<kThreads>(entry, part * Gemm::kBlendsOfBlock,
                                  [&](int64 term) { return gemm.factor(entry, term); });
  }
}
