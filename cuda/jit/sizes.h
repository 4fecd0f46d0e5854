#pragma once

#include "mezzo/cuda/jit/launcher.h"

/// The arithmetic that plans a launch.
namespace mezzo::cuda {

inline constexpr int64_t kWarp = 32;
/// The most bytes that a thread loads or stores at once.
inline constexpr int64_t kWidestAccess = 16;

/// The least that is not below `count`.
inline int64_t power_of_two_from(int64_t count) {
  return static_cast<int64_t>(std::bit_ceil<uint64_t>(count));
}

/// Blocks of the default size.
inline int64_t blocks_for(int64_t threads) { return ceil_div(threads, Grid().threads); }

inline uintptr_t address_of(const Tensor& x) { return reinterpret_cast<uintptr_t>(x.data()); }

}  // namespace mezzo::cuda
