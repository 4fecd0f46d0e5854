#pragma once

#include "common.cuh"

/// Where a convolution's kernel stores a region's sums. Each is [samples or 1, parts, channels].
using Partials = void* [4];

/// So many squares add up exactly in float32, unless they differ widely: a bfloat16's has 16 bits,
/// and a float16's 22.
template <class T>
constexpr int kExactTerms = kSame<T, type::bfloat16> ? 8 : 4;

/// Adds the i-th of `count` terms. A total in float64 is slow to add to, so it takes several at
/// once, which gather in `few`.
template <class T, class Total>
__device__ void add_term(Total& total, float& few, float term, int i, int count) {
  constexpr int kTogether = kSame<Total, float> ? 1 : kExactTerms<T>;
  few = i % kTogether == 0 ? term : few + term;
  if ((i + 1) % kTogether == 0 || i + 1 == count) total += few;
}
