#include "mezzo/cpu/elements.h"

#include <Eigen/Core>

#include "mezzo/core/float8.h"

namespace mezzo::cpu {
namespace {

template <class Function>
void with_element_type(DType dtype, const Function& function) {
  switch (dtype) {
    case kBool:
      return function(bool{});
    case kUInt8:
      return function(uint8_t{});
    case kInt8:
      return function(int8_t{});
    case kInt16:
      return function(int16_t{});
    case kInt32:
      return function(int32_t{});
    case kFloat8E4M3:
      return function(Float8<3>{});
    case kFloat8E5M2:
      return function(Float8<2>{});
    case kFloat16:
      return function(Eigen::half{});
    case kBFloat16:
      return function(Eigen::bfloat16{});
    default:
      return with_compute_type(dtype, function);
  }
}

template <class T>
constexpr bool kIs16Bit = std::is_same_v<T, Eigen::half> || std::is_same_v<T, Eigen::bfloat16>;

// Written without branches, which Eigen's scalar conversions have, so that loops vectorise.
float widen(Eigen::bfloat16 x) { return std::bit_cast<float>(uint32_t{x.value} << 16U); }
float widen(Eigen::half x) { return static_cast<float>(x); }

Eigen::bfloat16 to_bfloat16(float x) {
  const auto bits = std::bit_cast<uint32_t>(x);
  const uint32_t rounded = (bits + 0x7FFFU + ((bits >> 16U) & 1U)) >> 16U;
  Eigen::bfloat16 result;
  result.value = static_cast<uint16_t>(std::isnan(x) ? 0x7FC0U : rounded);
  return result;
}

template <class To, class From>
To convert_one(From x) {
  if constexpr (kIs16Bit<From>) {
    return convert_one<To>(widen(x));
  } else if constexpr (kIsFloat8<From>) {
    return convert_one<To>(x.value());
  } else if constexpr (kIsFloat8<To>) {
    return To::nearest(static_cast<float>(x));
  } else if constexpr (std::is_same_v<To, Eigen::bfloat16>) {
    return to_bfloat16(static_cast<float>(x));
  } else if constexpr (std::is_same_v<To, Eigen::half>) {
    return To(static_cast<float>(x));
  } else if constexpr (sizeof(To) < 4 && !std::is_same_v<To, bool>) {
    return static_cast<To>(static_cast<int64_t>(x));  // Floats out of range wrap, as in PyTorch.
  } else {
    return static_cast<To>(x);  // NOLINT(*-signed-char-misuse): int8 holds numbers, not letters.
  }
}

template <class To, class From>
void convert_run(To* __restrict target, const From* __restrict source, int64_t count) {
  int64_t i = 0;
#ifdef __F16C__
  if constexpr (std::is_same_v<From, Eigen::half> && std::is_same_v<To, float>) {
    for (; i + 8 <= count; i += 8) {
      const __m128i halves = _mm_loadu_si128(reinterpret_cast<const __m128i*>(source + i));
      _mm256_storeu_ps(target + i, _mm256_cvtph_ps(halves));
    }
  } else if constexpr (std::is_same_v<From, float> && std::is_same_v<To, Eigen::half>) {
    for (; i + 8 <= count; i += 8) {
      _mm_storeu_si128(reinterpret_cast<__m128i*>(target + i),
                       _mm256_cvtps_ph(_mm256_loadu_ps(source + i), _MM_FROUND_TO_NEAREST_INT));
    }
  }
#endif
  for (; i < count; ++i) target[i] = convert_one<To>(source[i]);
}

}  // namespace

template <class T>
void load(T* values, const std::byte* source, DType dtype, int64_t stride, int64_t count) {
  with_element_type(dtype, [&]<class Element>(Element) {
    const auto* elements = reinterpret_cast<const Element*>(source);
    if (stride == 1) return convert_run(values, elements, count);
    if (stride == 0) return void(std::fill_n(values, count, convert_one<T>(*elements)));
    for (int64_t i = 0; i < count; ++i) values[i] = convert_one<T>(elements[i * stride]);
  });
}

template <class T>
void store(const T* values, std::byte* target, DType dtype, int64_t stride, int64_t count) {
  with_element_type(dtype, [&]<class Element>(Element) {
    auto* elements = reinterpret_cast<Element*>(target);
    if (stride == 1) return convert_run(elements, values, count);
    for (int64_t i = 0; i < count; ++i) elements[i * stride] = convert_one<Element>(values[i]);
  });
}

template void load(float*, const std::byte*, DType, int64_t, int64_t);
template void load(double*, const std::byte*, DType, int64_t, int64_t);
template void load(int64_t*, const std::byte*, DType, int64_t, int64_t);
template void store(const float*, std::byte*, DType, int64_t, int64_t);
template void store(const double*, std::byte*, DType, int64_t, int64_t);
template void store(const int64_t*, std::byte*, DType, int64_t, int64_t);

}  // namespace mezzo::cpu
