#pragma once

#include "common.cuh"
#include "cub.cuh"

/// The arguments that all kernels of a prim::Sort share. They move elements as plain words, and
/// order them by unsigned keys.
template <class Element>
struct SortedRows {
  static constexpr int kBits = 8 * sizeof(Element);
  using Word = Unsigned<sizeof(Element)>;
  using Key = Unsigned<(sizeof(Element) < 4 ? 4 : sizeof(Element))>;
  static constexpr Key kSign = Key{1} << (kBits - 1), kLast = kSign | (kSign - 1);
  /// The largest magnitude that is no NaN. Zero for integers.
  static constexpr Key kInfinity = kSame<Element, type::float8_e4m3fn> ? 0x7E
                                   : kSame<Element, type::float8_e5m2> ? 0x7C
                                   : kSame<Element, type::float16>     ? 0x7C00
                                   : kSame<Element, type::bfloat16>    ? 0x7F80
                                   : kSame<Element, float>             ? 0x7F800000
                                   : kSame<Element, double>            ? 0x7FF0000000000000
                                                                       : 0;

  int64 rows, length, first, count, descending;
  const Word* source;
  /// Optional, like `source`: what to store in place of each element's position.
  const int64* origins;
  Word* values;
  int64* positions;

  /// All NaNs have one key, and so do both zeros.
  __device__ Key key_of(Word word) const {
    Key key = kSame<Element, bool> || kSame<Element, type::uint8> ? word : word ^ kSign;
    if constexpr (kInfinity != 0) {
      const Key magnitude = word & (kSign - 1);
      key = magnitude > kInfinity ? kLast : word & kSign ? kSign - magnitude : kSign + magnitude;
    }
    return descending != 0 ? key ^ kLast : key;
  }

  /// Places beyond the row's end sort last.
  __device__ Key key_at(int64 row, int place) const {
    const Key key = key_of(source[row * length + min(place, static_cast<int>(length) - 1)]);
    return place < length ? key : kLast;
  }

  __device__ bool keeps(int64 rank) const { return rank >= first && rank < first + count; }
  __device__ void store_value(int64 row, int64 rank, Word word) const {
    if (keeps(rank)) values[row * count + rank - first] = word;
  }
  __device__ void store_position(int64 row, int64 rank, int64 place) const {
    if (keeps(rank))
      positions[row * count + rank - first] = origins ? origins[row * length + place] : place;
  }
  /// A key does not tell the sign of a zero, so the value is read again.
  __device__ void store(int64 row, int64 rank, int64 place) const {
    if (!keeps(rank)) return;
    store_value(row, rank, __ldg(source + row * length + place));
    store_position(row, rank, place);
  }
};
