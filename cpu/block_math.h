#pragma once

#include "mezzo/core/expr.h"

namespace mezzo::cpu {

/// Elements are evaluated in blocks that stay in the first-level cache.
inline constexpr int64_t kBlock = 512;
/// Blocks are padded to whole vectors, so that no element goes through a scalar tail whose last
/// bit might differ.
inline constexpr int64_t kBlockMultiple = 16;

/// The type in which to add or multiply `T`s: integers wrap, which only unsigned ones may.
template <class T>
using Wrapping = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;

/// out[i] = opcode(a[i], b[i], c[i]) for `count` elements, rounded up to kBlockMultiple. `out` is
/// none of the arguments.
template <class T>
void apply(Opcode opcode, T* out, const T* a, const T* b, const T* c, int64_t count);

/// The sum of at most a block of values, in vector lanes.
template <class T>
T sum(const T* values, int64_t count);

}  // namespace mezzo::cpu
