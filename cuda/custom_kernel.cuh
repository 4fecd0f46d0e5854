#pragma once

// What a user's kernel is compiled with. It declares little outside its namespace, so that the
// user's own names are free.

using int8_t = signed char;
using uint8_t = unsigned char;
using int16_t = short;
using uint16_t = unsigned short;
using int32_t = int;
using uint32_t = unsigned;
using int64_t = long long;
using uint64_t = unsigned long long;

#ifndef INFINITY
#define INFINITY __int_as_float(0x7F800000)
#define NAN __int_as_float(0x7FFFFFFF)
#endif

namespace mezzo_user {

/// A 16-bit float that converts to and from `float`, in which all arithmetic is done.
template <bool kIsBrain>
struct Half {
  unsigned short bits;

  Half() = default;
  __device__ Half(float value) {
    if constexpr (kIsBrain) {
      asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    } else {
      asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    }
  }
  __device__ operator float() const {
    if constexpr (kIsBrain) return __uint_as_float(static_cast<unsigned>(bits) << 16);
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
  }
  __device__ Half& operator+=(float other) { return *this = *this + other; }
  __device__ Half& operator-=(float other) { return *this = *this - other; }
  __device__ Half& operator*=(float other) { return *this = *this * other; }
  __device__ Half& operator/=(float other) { return *this = *this / other; }
};

// The element type of each dtype, by its name.
using bool_t = bool;
using ::int16_t, ::int32_t, ::int64_t, ::int8_t, ::uint8_t;
using float16_t = Half<false>;
using bfloat16_t = Half<true>;
using float32_t = float;
using float64_t = double;

template <int kCount>
struct Words {
  long long at[kCount];
};

template <class T>
__device__ T as(long long word) {
  return (T)word;
}
template <>
__device__ inline double as(long long word) {
  return __longlong_as_double(word);
}
template <>
__device__ inline float as(long long word) {
  return static_cast<float>(as<double>(word));
}
template <>
__device__ inline decltype(nullptr) as(long long) {
  return nullptr;
}

}  // namespace mezzo_user

using mezzo_user::bfloat16_t, mezzo_user::float16_t;
