#pragma once

#include "common.cuh"
#include "philox.h"

// The device's view of a Loop. cuda/jit/loop_arguments.cpp writes these structs, word by word.

/// A size, with the constants that divide by it through a multiplication (Granlund and Montgomery).
struct Divisor {
  int64 size;
  unsigned multiplier, shift;

  __device__ int64 divide(int64 x) const { return x / size; }
  __device__ int divide(int x) const {
    return (__umulhi(static_cast<unsigned>(x), multiplier) + static_cast<unsigned>(x)) >> shift;
  }
};

/// An operand or an output.
template <int kRank>
struct Slot {
  /// An address, or the bits of a scalar in the compute type.
  uint64 word;
  /// For noise, the number of the draw.
  int64 draw;
  int64 strides[kRank];
};

/// A thread's place in a loop: up to kLanes neighbours in the innermost dimension.
template <class Integer, int kRank, int kLanes>
struct Chunk {
  using Index = Integer;

  Index at[kRank];
  int count;

  /// Finds chunk `number` in dimensions [kFirst, kEnd). Sizes count chunks, and `length` is the
  /// number of elements in the innermost dimension. If that is known to fill every chunk (kWhole),
  /// no branch separates the loads.
  template <int kFirst = 0, int kEnd = kRank, bool kWhole = kLanes == 1>
  __device__ void locate(Index number, const Divisor (&sizes)[kRank], int64 length) {
#pragma unroll
    for (int d = kEnd - 1; d > kFirst; --d) {
      const Index outer = sizes[d].divide(number);
      at[d] = number - outer * static_cast<Index>(sizes[d].size);
      number = outer;
    }
    at[kFirst] = number;
    if constexpr (kEnd == kRank) {
      at[kRank - 1] *= kLanes;
      count = kWhole ? kLanes : min(static_cast<Index>(length) - at[kRank - 1], Index{kLanes});
    }
  }

  __device__ Index offset(const Slot<kRank>& slot) const {
    Index total = 0;
#pragma unroll
    for (int d = 0; d < kRank; ++d) total += at[d] * static_cast<Index>(slot.strides[d]);
    return total;
  }
  __device__ static Index step(const Slot<kRank>& slot) {
    return static_cast<Index>(slot.strides[kRank - 1]);
  }
};

/// How the lanes of a chunk lie in memory.
enum Access { kAligned, kRepeated, kStrided };

template <Access kAccess, class Element, int kLanes, class Place, class Source>
__device__ void load_tensor(Pack<Element, kLanes>& pack, const Source& slot, const Place& chunk) {
  const Element* data = reinterpret_cast<const Element*>(slot.word) + chunk.offset(slot);
  if (kAccess == kAligned && chunk.count == kLanes) {
    pack = *reinterpret_cast<const Pack<Element, kLanes>*>(data);
  } else {
#pragma unroll
    for (int lane = 0; lane < kLanes; ++lane) {
      const bool own = kAccess != kRepeated && lane < chunk.count;
      pack.values[lane] = data[own ? lane * chunk.step(slot) : 0];
    }
  }
}

template <class Element, Access kAccess, class T, int kLanes, class Place, class Target>
__device__ void store_tensor(const T (&values)[kLanes], const Target& slot, const Place& chunk) {
  Element* data = reinterpret_cast<Element*>(slot.word) + chunk.offset(slot);
  Pack<Element, kLanes> pack;
#pragma unroll
  for (int lane = 0; lane < kLanes; ++lane) pack.values[lane] = convert<Element>(values[lane]);
  if (kAccess == kAligned && chunk.count == kLanes) {
    *reinterpret_cast<Pack<Element, kLanes>*>(data) = pack;
  } else {
#pragma unroll
    for (int lane = 0; lane < kLanes; ++lane) {
      if (lane < chunk.count) data[lane * chunk.step(slot)] = pack.values[lane];
    }
  }
}

template <class T, int kLanes, class Place, class Source>
__device__ void load_scalar(T (&values)[kLanes], const Source& slot, const Place&) {
  const T value = *reinterpret_cast<const T*>(&slot.word);
#pragma unroll
  for (int lane = 0; lane < kLanes; ++lane) values[lane] = value;
}

template <class T, int kLanes, class Place, class Source>
__device__ void load_coordinate(T (&values)[kLanes], const Source& slot, const Place& chunk) {
#pragma unroll
  for (int lane = 0; lane < kLanes; ++lane) {
    values[lane] = chunk.offset(slot) + lane * chunk.step(slot);
  }
}

/// With kAligned, a chunk starts a group of four elements, which share one Philox call.
template <Access kAccess, class T, int kLanes, class Place, class Source>
__device__ void load_random(T (&values)[kLanes], const Source& slot, const Place& chunk) {
  const int64* key = reinterpret_cast<const int64*>(slot.word);
  const uint64 seed = key[0], draw = key[1] + slot.draw;
  mezzo::RandomWords words;
#pragma unroll
  for (int lane = 0; lane < kLanes; ++lane) {
    const uint64 position = chunk.offset(slot) + lane * chunk.step(slot);
    if (kAccess != kAligned || lane % 4 == 0) words = mezzo::philox(seed, draw, position / 4);
    const int k = kAccess == kAligned ? lane % 4 : position % 4;
    // Selects, as indexing by a variable would move the words to local memory.
    const unsigned low = k & 1 ? words.word[1] : words.word[0];
    const unsigned high = k & 1 ? words.word[3] : words.word[2];
    values[lane] = mezzo::from_random_word<T>(k & 2 ? high : low);
  }
}

/// Calls use(i, results, chunk) for the chunks locate(i), with the loads of all kCount in flight at
/// once. The operands that have a bit in kFixed are the same for all, and are taken from `fixed`.
template <class Formula, uint64 kFixed, int kCount, class Locate, class Use>
__device__ void evaluate_together(const typename Formula::Inputs& fixed,
                                  const typename Formula::Slots& slots, Locate locate, Use use) {
  typename Formula::Inputs inputs[kCount];
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    inputs[i] = fixed;
    Formula::template load<~kFixed>(inputs[i], slots, locate(i));
  }
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    typename Formula::Results results;
    Formula::compute(results, inputs[i]);
    use(i, results, locate(i));
  }
}

template <int kRank, int kSlots>
struct LoopArguments {
  /// Elements in the innermost dimension.
  int64 length;
  Divisor sizes[kRank];
  Slot<kRank> slots[kSlots];
};
