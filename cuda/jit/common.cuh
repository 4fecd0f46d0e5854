#pragma once

// Element types, conversions and small helpers for every kernel. NVRTC compiles this with no
// toolkit headers, so the 16-bit types are converted by PTX.

#include "float8.h"

using int64 = long long;
using uint64 = unsigned long long;

namespace type {

using boolean = bool;
using uint8 = unsigned char;
using int8 = signed char;
using int16 = short;
using int32 = int;
using int64 = long long;
using float8_e4m3fn = mezzo::Float8<3>;
using float8_e5m2 = mezzo::Float8<2>;
struct float16 {
  unsigned short bits;
};
struct bfloat16 {
  unsigned short bits;
};
using float32 = float;
using float64 = double;

}  // namespace type

template <class A, class B>
constexpr bool kSame = false;
template <class A>
constexpr bool kSame<A, A> = true;

constexpr int kWarp = 32;

/// The first statement of every kernel. In a graph, one may start before those that it follows have
/// ended, which hides the latency of its launch (programmatic dependent launch).
__device__ inline void wait_for_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

/// Lets the next kernel's blocks take their places already. They hold those while they wait, so
/// this pays only where that kernel is all latency. It must be Mezzo's own: a library's may read
/// some operands before it waits.
__device__ inline void start_next_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

template <int kBytes>
__device__ auto unsigned_of_size() {
  if constexpr (kBytes == 1) return static_cast<unsigned char>(0);
  if constexpr (kBytes == 2) return static_cast<unsigned short>(0);
  if constexpr (kBytes == 4) return 0U;
  if constexpr (kBytes == 8) return 0ULL;
}
/// For moving elements of any type.
template <int kBytes>
using Unsigned = decltype(unsigned_of_size<kBytes>());

template <class To, class From>
__device__ To convert(From x) {
  if constexpr (kSame<To, From>) {
    return x;
  } else if constexpr (kSame<From, type::float16>) {
    float wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
    return convert<To>(wide);
  } else if constexpr (kSame<From, type::bfloat16>) {
    return convert<To>(__uint_as_float(static_cast<unsigned>(x.bits) << 16));
  } else if constexpr (mezzo::kIsFloat8<From>) {
    return convert<To>(x.value());
  } else if constexpr (mezzo::kIsFloat8<To>) {
    return To::nearest(static_cast<float>(x));
  } else if constexpr (kSame<From, bool> && kSame<To, float>) {
    // A comparison is quicker than a conversion, and folds into one that follows.
    return reinterpret_cast<const unsigned char&>(x) != 0 ? 1.0F : 0.0F;
  } else if constexpr (kSame<To, type::float16>) {
    To narrow;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(narrow.bits) : "f"(static_cast<float>(x)));
    return narrow;
  } else if constexpr (kSame<To, type::bfloat16>) {
    To narrow;
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(narrow.bits) : "f"(static_cast<float>(x)));
    return narrow;
  } else if constexpr (sizeof(To) < 4 && !kSame<To, bool>) {
    return static_cast<To>(static_cast<int64>(x));  // Floats out of range wrap, as in PyTorch.
  } else {
    return static_cast<To>(x);
  }
}

/// Neighbouring elements that move in as few instructions as the hardware allows.
template <class T, int kCount>
struct alignas(sizeof(T) * kCount < 16 ? sizeof(T) * kCount : 16) Pack {
  T values[kCount];
};

/// Starts to bring the line with this address into the L2 cache.
__device__ inline void prefetch_line(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

template <class T>
__device__ T highest() {
  if constexpr (kSame<T, int64>) {
    return 0x7FFFFFFFFFFFFFFF;
  } else {
    return __int_as_float(0x7F800000);
  }
}

template <class T>
__device__ T lowest() {
  return kSame<T, int64> ? -highest<T>() - 1 : -highest<T>();
}

/// Combines the values of each group of kLanes neighbours in a warp, all of whom get the result.
template <int kLanes, class T, class Combine>
__device__ T across_lanes(T value, Combine combine) {
#pragma unroll
  for (int distance = kLanes / 2; distance > 0; distance /= 2)
    value = combine(value, __shfl_xor_sync(~0U, value, distance));
  return value;
}

template <int kLanes, class T>
__device__ T sum_across_lanes(T value) {
  return across_lanes<kLanes>(value, [](T a, T b) { return a + b; });
}

/// How many lanes share a row of what a tensor core puts out.
constexpr int kRowLanes = 4;

/// Combines one value from each thread of a block of whole warps. Every thread gets the result.
template <class T, class Combine>
__device__ T across_block(T value, Combine combine) {
  __shared__ T of_warp[kWarp];
  value = across_lanes<kWarp>(value, combine);
  __syncthreads();  // An earlier call may still be reading.
  if (threadIdx.x % kWarp == 0) of_warp[threadIdx.x / kWarp] = value;
  __syncthreads();
  value = of_warp[0];
  for (int warp = 1; warp < blockDim.x / kWarp; ++warp) value = combine(value, of_warp[warp]);
  return value;
}

/// Whether all `blocks` that share `counter` have now arrived. True in the last alone, which sees
/// what the others wrote before, if it reads past its own cache (`__ldcg`). Leaves `counter` zero.
__device__ inline bool is_last_to_arrive(unsigned* counter, unsigned blocks) {
  __shared__ bool is_last;
  __syncthreads();
  if (threadIdx.x == 0) {
    __threadfence();
    is_last = atomicInc(counter, blocks - 1) == blocks - 1;
    __threadfence();
  }
  __syncthreads();
  return is_last;
}
