#pragma once

#include <limits>

#include "mezzo/core/dtype.h"

namespace mezzo {

/// `dtype` is floating-point.
constexpr double largest_finite(DType dtype) {
  if (is_half(dtype)) return dtype == kFloat16 ? 65504 : 0x1.FEp127;
  return dtype == kFloat32 ? std::numeric_limits<float>::max() : std::numeric_limits<double>::max();
}

/// `dtype` holds every integer from 0 to this one exactly.
constexpr int64_t largest_count(DType dtype) {
  constexpr std::array<int64_t, kAllDTypes.size()> kLargest = {
      1, UINT8_MAX, INT32_MAX, INT64_MAX, 1 << 11, 1 << 8, 1 << 24, int64_t{1} << 53};
  return kLargest[static_cast<size_t>(dtype)];
}

}  // namespace mezzo
