#pragma once

#include "common.cuh"

// One function for each Opcode, named as name_of(Opcode) spells it.
namespace op {

#define MEZZO_LIBRARY_FUNCTION(name) \
  template <class... T>              \
  __device__ auto name(T... x) {     \
    return ::name(x...);             \
  }
MEZZO_LIBRARY_FUNCTION(exp)
MEZZO_LIBRARY_FUNCTION(expm1)
MEZZO_LIBRARY_FUNCTION(log)
MEZZO_LIBRARY_FUNCTION(log1p)
MEZZO_LIBRARY_FUNCTION(log2)
MEZZO_LIBRARY_FUNCTION(log10)
MEZZO_LIBRARY_FUNCTION(sqrt)
MEZZO_LIBRARY_FUNCTION(sin)
MEZZO_LIBRARY_FUNCTION(cos)
MEZZO_LIBRARY_FUNCTION(tan)
MEZZO_LIBRARY_FUNCTION(asin)
MEZZO_LIBRARY_FUNCTION(acos)
MEZZO_LIBRARY_FUNCTION(atan)
MEZZO_LIBRARY_FUNCTION(sinh)
MEZZO_LIBRARY_FUNCTION(cosh)
MEZZO_LIBRARY_FUNCTION(tanh)
MEZZO_LIBRARY_FUNCTION(erf)
MEZZO_LIBRARY_FUNCTION(floor)
MEZZO_LIBRARY_FUNCTION(ceil)
MEZZO_LIBRARY_FUNCTION(trunc)
MEZZO_LIBRARY_FUNCTION(fmod)
MEZZO_LIBRARY_FUNCTION(pow)
MEZZO_LIBRARY_FUNCTION(atan2)
#undef MEZZO_LIBRARY_FUNCTION

// clang-format off
template <class T> __device__ T neg(T x) { return -x; }
template <class T> __device__ T abs(T x) { return ::fabs(x); }
template <class T> __device__ T round(T x) { return ::rint(x); }
template <class T> __device__ T add(T a, T b) { return a + b; }
template <class T> __device__ T sub(T a, T b) { return a - b; }
template <class T> __device__ T mul(T a, T b) { return a * b; }
template <class T> __device__ T div(T a, T b) { return a / b; }
template <class T> __device__ T minimum(T a, T b) { return a < b || a != a ? a : b; }
template <class T> __device__ T maximum(T a, T b) { return a > b || a != a ? a : b; }
template <class T> __device__ T less(T a, T b) { return a < b; }
template <class T> __device__ T less_equal(T a, T b) { return a <= b; }
template <class T> __device__ T equal(T a, T b) { return a == b; }
template <class T> __device__ T not_equal(T a, T b) { return a != b; }
template <class T> __device__ T where(T condition, T a, T b) { return condition != 0 ? a : b; }
// clang-format on

// Never contracted with an addition, so that fusing two kernels changes no bit.
__device__ inline float mul(float a, float b) { return __fmul_rn(a, b); }
__device__ inline double mul(double a, double b) { return __dmul_rn(a, b); }

/// Within one unit in the last place, which is nearer than the `exp` that it follows. An exact
/// division branches, and so keeps the work on neighbouring elements from overlapping.
template <class T>
__device__ T near_reciprocal(T x) {
  if constexpr (!kSame<T, float>) {
    return 1 / x;
  } else {
    asm("rcp.approx.f32 %0, %0;" : "+f"(x));
    return x;
  }
}

__device__ inline double normal_cdf(double x) { return ::normcdf(x); }
/// As near as by way of `erf`, within 2e-7, in under half the instructions. The polynomial is a
/// weighted minimax fit to the tail's logarithm up to 6.5, and keeps falling beyond.
__device__ inline float normal_cdf(float x) {
  constexpr float kTerms[] = {2.85594433e-05F, -0.000137626004F, -0.000245944888F, 0.00719290366F,
                              -0.0525751375F,  -0.459186345F,    -1.15110719F,     -1};
  float tail = -1.89047898e-06F;
#pragma unroll
  for (const float term : kTerms) tail = ::fmaf(tail, ::fabsf(x), term);
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(tail));
  return x > 0 ? 1 - tail : tail;
}

__device__ inline double box_muller(double radius, double angle) {
  return ::sqrt(-2 * ::log(1 - radius)) * ::cospi(2 * angle);
}
/// On the special function units, to within a few millionths. Their logarithm is poor close to 1,
/// where its series takes over, and their cosine is best between -pi and pi.
__device__ inline float box_muller(float radius, float angle) {
  const float series = radius * (2 + radius * (1 + radius * (2.0F / 3 + radius * 0.5F)));
  float length = 1 - radius;
  asm("lg2.approx.ftz.f32 %0, %0;" : "+f"(length));
  length = radius < 0x1p-5F ? series : -1.38629436F * length;
  asm("sqrt.approx.ftz.f32 %0, %0;" : "+f"(length));
  return -length * __cosf(6.28318531F * (angle - 0.5F));
}

template <class T>
__device__ T as_float16(T x) {
  return convert<T>(convert<type::float16>(x));
}
template <class T>
__device__ T as_bfloat16(T x) {
  return convert<T>(convert<type::bfloat16>(x));
}
/// A pair with a low half of zero is the float itself, and is quicker to make than a single value.
__device__ inline float as_bfloat16(float x) {
  unsigned pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, 0f00000000;" : "=r"(pair) : "f"(x));
  return __uint_as_float(pair);
}

__device__ inline int64 abs(int64 x) { return x < 0 ? -x : x; }
__device__ inline int64 floor(int64 x) { return x; }
__device__ inline int64 ceil(int64 x) { return x; }
__device__ inline int64 round(int64 x) { return x; }
__device__ inline int64 trunc(int64 x) { return x; }
__device__ inline int64 div(int64 a, int64 b) { return b == 0 ? 0 : a / b; }
__device__ inline int64 fmod(int64 a, int64 b) { return b == 0 ? 0 : a % b; }
__device__ inline int64 bit_and(int64 a, int64 b) { return a & b; }
__device__ inline int64 bit_or(int64 a, int64 b) { return a | b; }
__device__ inline int64 bit_xor(int64 a, int64 b) { return a ^ b; }

__device__ inline int64 pow(int64 base, int64 exponent) {
  if (exponent < 0 && base != 1 && base != -1) return 0;
  uint64 result = 1, factor = base;
  for (uint64 bits = exponent; bits != 0; bits >>= 1, factor *= factor) {
    if (bits & 1) result *= factor;
  }
  return result;
}

}  // namespace op
