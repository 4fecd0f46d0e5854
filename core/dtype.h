#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <iosfwd>
#include <string_view>
#include <type_traits>

namespace mezzo {

/// Element types. Their order means nothing, and is stored nowhere.
enum class DType : uint8_t {
  kBool,
  kUInt8,
  kInt8,
  kInt16,
  kInt32,
  kInt64,
  kFloat8E4M3,
  kFloat8E5M2,
  kFloat16,
  kBFloat16,
  kFloat32,
  kFloat64
};

inline constexpr DType kBool = DType::kBool, kUInt8 = DType::kUInt8, kInt8 = DType::kInt8,
                       kInt16 = DType::kInt16, kInt32 = DType::kInt32, kInt64 = DType::kInt64,
                       kFloat8E4M3 = DType::kFloat8E4M3, kFloat8E5M2 = DType::kFloat8E5M2,
                       kFloat16 = DType::kFloat16, kBFloat16 = DType::kBFloat16,
                       kFloat32 = DType::kFloat32, kFloat64 = DType::kFloat64;

/// Narrowest first within each category.
inline constexpr std::array kAllDTypes = {kBool,    kUInt8,    kInt8,       kInt16,
                                          kInt32,   kInt64,    kFloat8E4M3, kFloat8E5M2,
                                          kFloat16, kBFloat16, kFloat32,    kFloat64};

struct DTypeTraits {
  /// A cast may narrow within a category, but never go down.
  enum Category : uint8_t { kBoolean, kInteger, kFloating };

  const char* name;
  Category category;
  int bytes;
  bool is_signed;
  /// The binary digits of its values, without the sign and the exponent.
  int digits;
  /// The largest finite value. For int64 it is rounded.
  double largest;
};

/// One row for each enumerator.
inline constexpr DTypeTraits kDTypeTraits[] = {  // NOLINT(*-avoid-c-arrays): no call to index it.
    {"bool", DTypeTraits::kBoolean, 1, false, 1, 1},
    {"uint8", DTypeTraits::kInteger, 1, false, 8, UINT8_MAX},
    {"int8", DTypeTraits::kInteger, 1, true, 7, INT8_MAX},
    {"int16", DTypeTraits::kInteger, 2, true, 15, INT16_MAX},
    {"int32", DTypeTraits::kInteger, 4, true, 31, INT32_MAX},
    {"int64", DTypeTraits::kInteger, 8, true, 63, 0x1p63},
    {"float8_e4m3fn", DTypeTraits::kFloating, 1, true, 4, 448},
    {"float8_e5m2", DTypeTraits::kFloating, 1, true, 3, 57344},
    {"float16", DTypeTraits::kFloating, 2, true, 11, 65504},
    {"bfloat16", DTypeTraits::kFloating, 2, true, 8, 0x1.FEp127},
    {"float32", DTypeTraits::kFloating, 4, true, 24, 0x1.FFFFFEp127},
    {"float64", DTypeTraits::kFloating, 8, true, 53, 0x1.FFFFFFFFFFFFFp1023}};
static_assert(std::size(kDTypeTraits) == kAllDTypes.size());

constexpr const DTypeTraits& traits_of(DType dtype) {
  return kDTypeTraits[static_cast<size_t>(dtype)];
}

constexpr int64_t size_of(DType dtype) { return traits_of(dtype).bytes; }
constexpr int category(DType dtype) { return traits_of(dtype).category; }
constexpr bool is_floating(DType dtype) { return category(dtype) == DTypeTraits::kFloating; }
constexpr bool is_half(DType dtype) { return dtype == kFloat16 || dtype == kBFloat16; }
/// These are for storage: formulas load and store them, but most other primitives do not.
constexpr bool is_float8(DType dtype) { return dtype == kFloat8E4M3 || dtype == kFloat8E5M2; }

/// `dtype` is floating-point.
constexpr double largest_finite(DType dtype) { return traits_of(dtype).largest; }

/// `dtype` holds every integer from 0 to this one exactly.
constexpr int64_t largest_count(DType dtype) {
  const uint64_t power = uint64_t{1} << static_cast<unsigned>(traits_of(dtype).digits);
  return static_cast<int64_t>(is_floating(dtype) ? power : power - 1);
}

/// `dtype` is not floating-point.
constexpr int64_t least_integer(DType dtype) {
  return traits_of(dtype).is_signed ? -largest_count(dtype) - 1 : 0;
}

/// The type of the higher category; within one, the narrowest that holds the values of both.
constexpr DType promote_types(DType a, DType b) {
  if (a == b || category(a) != category(b)) return category(a) < category(b) ? b : a;
  const auto holds = [](const DTypeTraits& wide, const DTypeTraits& narrow) {
    return wide.category == narrow.category && wide.digits >= narrow.digits &&
           wide.largest >= narrow.largest && (wide.is_signed || !narrow.is_signed);
  };
  for (DType dtype : kAllDTypes) {
    if (holds(traits_of(dtype), traits_of(a)) && holds(traits_of(dtype), traits_of(b)))
      return dtype;
  }
  return kFloat64;
}

/// Kernels calculate in one of three types, whatever they load and store.
constexpr DType compute_type(DType dtype) {
  if (!is_floating(dtype)) return kInt64;
  return dtype == kFloat64 ? kFloat64 : kFloat32;
}

/// The dtype of real numbers, and of what ops such as `sqrt` make of integers. It starts as
/// float32, and holds for the whole process.
DType default_dtype();
void set_default_dtype(DType dtype);

template <class T>
constexpr DType dtype_of() {
  if constexpr (std::is_same_v<T, bool>) {
    return kBool;
  } else if constexpr (std::is_same_v<T, uint8_t>) {
    return kUInt8;
  } else if constexpr (std::is_same_v<T, int8_t>) {
    return kInt8;
  } else if constexpr (std::is_same_v<T, int16_t>) {
    return kInt16;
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
