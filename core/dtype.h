#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <iosfwd>
#include <string_view>
#include <type_traits>

namespace mezzo {

/// Element types, in promotion order.
enum class DType : uint8_t {
  kBool,
  kUInt8,
  kInt32,
  kInt64,
  kFloat16,
  kBFloat16,
  kFloat32,
  kFloat64
};

inline constexpr DType kBool = DType::kBool, kUInt8 = DType::kUInt8, kInt32 = DType::kInt32,
                       kInt64 = DType::kInt64, kFloat16 = DType::kFloat16,
                       kBFloat16 = DType::kBFloat16, kFloat32 = DType::kFloat32,
                       kFloat64 = DType::kFloat64;

inline constexpr std::array kAllDTypes = {kBool,    kUInt8,    kInt32,   kInt64,
                                          kFloat16, kBFloat16, kFloat32, kFloat64};

constexpr int64_t size_of(DType dtype) {
  constexpr std::array<int64_t, kAllDTypes.size()> kSizes = {1, 1, 4, 8, 2, 2, 4, 8};
  return kSizes[static_cast<size_t>(dtype)];
}
constexpr bool is_floating(DType dtype) { return dtype >= kFloat16; }
constexpr bool is_half(DType dtype) { return dtype == kFloat16 || dtype == kBFloat16; }

/// Booleans, then integers, then floats. A cast may narrow within a category, but never go down.
constexpr int category(DType dtype) {
  return static_cast<int>(dtype != kBool) + static_cast<int>(is_floating(dtype));
}

/// The narrowest type that holds values of both types.
constexpr DType promote_types(DType a, DType b) {
  if (a != b && is_half(a) && is_half(b)) return kFloat32;
  return a < b ? b : a;
}

/// Kernels calculate in one of three types, whatever they load and store.
constexpr DType compute_type(DType dtype) {
  return is_floating(dtype) ? promote_types(dtype, kFloat32) : kInt64;
}

template <class T>
constexpr DType dtype_of() {
  if constexpr (std::is_same_v<T, bool>) {
    return kBool;
  } else if constexpr (std::is_same_v<T, uint8_t>) {
    return kUInt8;
  } else if constexpr (std::is_same_v<T, int32_t>) {
    return kInt32;
  } else if constexpr (std::is_same_v<T, int64_t>) {
    return kInt64;
  } else if constexpr (std::is_same_v<T, float>) {
    return kFloat32;
  } else {
    static_assert(std::is_same_v<T, double>, "no dtype holds this C++ type");
    return kFloat64;
  }
}

/// Whether elements of `dtype` may be reached through a `T*`. A type that is no dtype's own, such
/// as `uint32_t` or a library's 16-bit float, is taken for their bits if it has their size.
template <class T>
constexpr bool can_view_as(DType dtype) {
  if constexpr (std::is_void_v<T> || std::is_same_v<T, char> || std::is_same_v<T, std::byte>) {
    return true;
  } else if constexpr (std::is_floating_point_v<T> || std::is_same_v<T, bool> ||
                       std::is_same_v<T, int32_t> || std::is_same_v<T, int64_t>) {
    return dtype == dtype_of<T>();
  } else {
    return sizeof(T) == size_of(dtype);
  }
}

std::string_view name_of(DType dtype);
std::ostream& operator<<(std::ostream& out, DType dtype);

}  // namespace mezzo
