#pragma once

#include "recurrent_tiles.cuh"

// A block that needs another's results waits on the values themselves, in a tensor that the pass
// has to write anyway: that starts as kAbsent, and is read until nothing is. So an exchange costs
// one way to the L2 cache and back, where a fence and a flag would cost three.

/// A NaN in both types. A result with the same bits is published as the NaN next to it.
constexpr unsigned kAbsent = 0xFFFF;

template <bool kAligned, class T>
void publish_pair(T* to, int room, unsigned pair) {
  pair = __vminu2(pair, (kAbsent - 1) * 0x10001);
  if constexpr (kAligned) {
    if (room > 0) asm volatile("st.relaxed.gpu.global.b32 [%0], %1;" ::"l"(to), "r"(pair));
  } else {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const auto half = static_cast<unsigned short>(pair >> 16 * i);
      if (room > i) asm volatile("st.relaxed.gpu.global.b16 [%0], %1;" ::"l"(to + i), "h"(half));
    }
  }
}

// These read what has been published so far.
template <bool kAligned, class T>
unsigned peek_pair(const T* from, int room) {
  unsigned pair = 0;
  if constexpr (kAligned) {
    if (room > 0) asm volatile("ld.relaxed.gpu.global.b32 %0, [%1];" : "=r"(pair) : "l"(from));
  } else {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      unsigned short half = 0;
      if (room > i)
        asm volatile("ld.relaxed.gpu.global.b16 %0, [%1];" : "=h"(half) : "l"(from + i));
      pair |= static_cast<unsigned>(half) << 16 * i;
    }
  }
  return pair;
}

inline Columns peek_columns(const void* from) {
  Columns x;
  asm volatile("ld.relaxed.gpu.global.v4.b32 {%0, %1, %2, %3}, [%4];"
               : "=r"(x.values[0]), "=r"(x.values[1]), "=r"(x.values[2]), "=r"(x.values[3])
               : "l"(from));
  return x;
}

inline bool is_absent(unsigned pair) {
  return pair >> 16 == kAbsent || (pair & kAbsent) == kAbsent;
}
/// A pair that is absent if any of these is.
inline unsigned highest_bits(const Columns& x) {
  return __vmaxu2(__vmaxu2(x.values[0], x.values[1]), __vmaxu2(x.values[2], x.values[3]));
}

/// A lane's share of kChunks chunks of a row, which may not all have arrived.
template <class T, int kChunks>
class Operand {
 public:
  /// From chunk `first` on, with zeros beyond `width`.
  void request(const T* row, int first, int width) {
    from_ = row + first_column(first);
#pragma unroll
    for (int c = 0; c < kChunks; ++c)
      columns_[c] = first_column(first + c) < width ? peek_columns(from_ + c * kChunk) : Columns{};
  }

  /// The whole warp calls this.
  void wait() {
    while (true) {
      unsigned most = 0;
#pragma unroll
      for (int c = 0; c < kChunks; ++c) most = __vmaxu2(most, highest_bits(columns_[c]));
      if (!__any_sync(~0U, is_absent(most))) return;
#pragma unroll
      for (int c = 0; c < kChunks; ++c) {
        if (is_absent(highest_bits(columns_[c]))) columns_[c] = peek_columns(from_ + c * kChunk);
      }
    }
  }

  const Columns& columns(int chunk) const { return columns_[chunk]; }

 private:
  Columns columns_[kChunks > 0 ? kChunks : 1];
  const T* from_;
};
