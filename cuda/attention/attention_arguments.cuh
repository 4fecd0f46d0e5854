#pragma once

#include "philox.h"
#include "tensor_cores.cuh"

// What all of Mezzo's attention kernels are given. cuda/attention/attention_arguments.cpp writes
// it.

struct NoMask;

/// [batch, heads, tokens, features].
struct Strided {
  void* data;
  int64 batch, head, place;
};

struct AttentionArguments {
  Strided query, key, value, mask;
  int64 mask_key_stride;
  /// With `starts`, `tokens` counts those of all sequences, and the last blocks clear the rest.
  const int* starts;
  int64 sequences, heads, queries, keys, tokens;
  double scale, boost;
  const int64* random_key;
  int64 draw, least_kept_word;
  Strided output;
  float* log_sums;
};

struct AttentionBackwardArguments {
  AttentionArguments forward;
  Strided doutput, dquery, dkey, dvalue, dproducts;
};

__device__ inline float fast_exp(float x) { return fast_exp2(x * kLog2e); }

template <class Mask>
__device__ float added_to_score(const AttentionArguments& a, int sequence, int head, int query,
                                int key) {
  if constexpr (kSame<Mask, NoMask>) {
    return 0;
  } else {
    const auto value =
        static_cast<const Mask*>(a.mask.data)[sequence * a.mask.batch + head * a.mask.head +
                                              query * a.mask.place + key * a.mask_key_stride];
    if constexpr (kSame<Mask, bool>) return value ? 0 : lowest<float>();
    return convert<float>(value);
  }
}

/// The weights that dropout keeps: the same in every kernel, and on the CPU.
class Dropout {
 public:
  __device__ Dropout(const AttentionArguments& a, bool drops)
      : a_(a), seed_(drops ? a.random_key[0] : 0), draw_(drops ? a.random_key[1] + a.draw : 0) {}

  /// The number of a query's first group of four keys. `head` counts through the whole batch.
  __device__ uint64 row(int head, int query) const {
    return (head * a_.queries + query) * ((a_.keys + 3) / 4);
  }
  /// A bit for each key of a group.
  __device__ unsigned kept(uint64 group) const {
    const mezzo::RandomWords noise = mezzo::philox(seed_, draw_, group);
    const unsigned least = a_.least_kept_word;
    unsigned bits = 0;
#pragma unroll
    for (int w = 0; w < 4; ++w) bits |= noise.word[w] >= least ? 1U << w : 0;
    return bits;
  }

 private:
  const AttentionArguments& a_;
  uint64 seed_, draw_;
};
