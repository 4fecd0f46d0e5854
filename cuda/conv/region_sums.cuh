#pragma once

#include "common.cuh"

/// Where a convolution's kernel stores a region's sums. Each is [samples or 1, parts, channels].
using Partials = void* [4];

/// So many squares add up exactly in float32, unless they differ widely: a bfloat16's has 16 bits,
/// and a float16's 22.
template <class T>
constexpr int kExactTerms = kSame<T, type::bfloat16> ? 8 : 4;
