#pragma once

// Shared by the CPU backend and the CUDA kernels, so it includes nothing.
#ifdef __CUDACC_RTC__
#define MEZZO_ANY_DEVICE __device__
#else
#define MEZZO_ANY_DEVICE
#endif

namespace mezzo {

struct RandomWords {
  unsigned word[4];
};

/// For a product of 64-bit numbers, the GPU's compiler adds a zero to each result's upper half.
MEZZO_ANY_DEVICE inline unsigned long long wide_product(unsigned a, unsigned b) {
#ifdef __CUDACC_RTC__
  unsigned long long product;
  asm("mul.wide.u32 %0, %1, %2;" : "=l"(product) : "r"(a), "r"(b));
  return product;
#else
  return static_cast<unsigned long long>(a) * b;
#endif
}

/// Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011): the words of elements 4 `group` to
/// 4 `group` + 3 of one draw.
MEZZO_ANY_DEVICE inline RandomWords philox(unsigned long long seed, unsigned long long draw,
                                           unsigned long long group) {
  auto k0 = static_cast<unsigned>(seed), k1 = static_cast<unsigned>(seed >> 32);
  auto c0 = static_cast<unsigned>(group), c1 = static_cast<unsigned>(group >> 32);
  auto c2 = static_cast<unsigned>(draw), c3 = static_cast<unsigned>(draw >> 32);
  for (int round = 0; round < 10; ++round) {
    const unsigned long long first = wide_product(c0, 0xD2511F53U),
                             second = wide_product(c2, 0xCD9E8D57U);
    c0 = static_cast<unsigned>(second >> 32) ^ c1 ^ k0;
    c1 = static_cast<unsigned>(second);
    c2 = static_cast<unsigned>(first >> 32) ^ c3 ^ k1;
    c3 = static_cast<unsigned>(first);
    k0 += 0x9E3779B9U;
    k1 += 0xBB67AE85U;
  }
  return {{c0, c1, c2, c3}};
}

/// Floats get as many bits as they can hold exactly, so the result is always below 1.
template <class T>
MEZZO_ANY_DEVICE T from_random_word(unsigned word) {
  if constexpr (static_cast<T>(0.5) == 0) {
    return word;
  } else if constexpr (sizeof(T) == 4) {
    return static_cast<T>(static_cast<int>(word >> 8)) * 0x1p-24F;
  } else {
    return word * 0x1p-32;
  }
}

}  // namespace mezzo
