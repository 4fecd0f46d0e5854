#pragma once

#include "loop.cuh"

// A thread writes one place in kRows neighbouring entries of the loop's first dimension, which has
// no margins. So it works out only once what that place is made of.

/// In the order of prim::Pad::Mode.
enum PadMode { kReflect, kReplicate, kCircular };

template <int kMode>
struct Margins {
  int64 before, inner, outer;

  template <class Index>
  __device__ Index source_of(Index outer_place) const {
    const Index size = inner, place = outer_place - static_cast<Index>(before), last = size - 1;
    if (kMode == kReflect) return last - abs(last - abs(place));
    if (kMode == kReplicate) return min(max(place, Index{0}), last);
    return place < 0 ? place + size : place > last ? place - size : place;
  }

  /// What `place` fills on the given side: -1 for the leading margin, and 0 for the middle.
  template <class Index>
  __device__ void find_copies(Index place, int side, Index& first, Index& end) const {
    const Index size = inner, edge = side < 0 ? 0 : size - 1;
    first = side == 0 ? place : kMode == kCircular ? place + side * size : 2 * edge - place;
    first += static_cast<Index>(before);
    end = first + 1;
    if (side != 0 && kMode != kCircular && (place == edge) == (kMode == kReflect)) {
      end = first;
    } else if (side != 0 && kMode == kReplicate) {
      end = side < 0 ? first : outer;
      first = side < 0 ? 0 : first + 1;
    }
    first = max(first, Index{0}), end = min(end, static_cast<Index>(outer));
  }
};

template <int kMode, int kRank>
struct PadArguments {
  int64 threads, rows;
  Margins<kMode> margins[kRank];
  /// The slots are what is read and what is written.
  LoopArguments<kRank, 2> loop;
};

/// Calls use(copy) for each copy of `place`, along the dimensions from kDim on that have a bit in
/// kPadded.
template <unsigned kPadded, int kDim, class Arguments, class Place, class Use>
__device__ void for_each_copy(const Arguments& arguments, Place place, Use use) {
  if constexpr (kPadded >> kDim == 0) {
    use(place);
  } else if constexpr ((kPadded >> kDim & 1) == 0) {
    for_each_copy<kPadded, kDim + 1>(arguments, place, use);
  } else {
    const auto own = place.at[kDim];
#pragma unroll 1
    for (int side = -1; side <= 1; ++side) {
      typename Place::Index end;
      arguments.margins[kDim].find_copies(own, side, place.at[kDim], end);
#pragma unroll 1
      for (; place.at[kDim] < end; ++place.at[kDim])
        for_each_copy<kPadded, kDim + 1>(arguments, place, use);
    }
  }
}

/// `T` is the compute type.
template <class Element, class T, class Index, int kMode, int kRank, unsigned kPadded, int kRows,
          bool kBackward>
__global__ void pad(const __grid_constant__ PadArguments<kMode, kRank> arguments) {
  wait_for_earlier_kernels();
  const int64 number = static_cast<int64>(blockIdx.x) * blockDim.x + threadIdx.x;
  if (number >= arguments.threads) return;
  const auto& [read, written] = arguments.loop.slots;
  Chunk<Index, kRank, 1> place;
  place.locate(number, arguments.loop.sizes, arguments.loop.length);
  place.at[0] *= kRows;
  const int rows = min(arguments.rows - place.at[0], int64{kRows});
  const auto load = [&](Element(&values)[kRows], const auto& from) {
    const Element* data = reinterpret_cast<const Element*>(read.word) + from.offset(read);
#pragma unroll
    for (int i = 0; i < kRows; ++i)
      values[i] = data[min(i, rows - 1) * static_cast<Index>(read.strides[0])];
  };

  Element values[kRows];
  if constexpr (kBackward) {
    T sums[kRows] = {};
    for_each_copy<kPadded, 0>(arguments, place, [&](const auto& copy) {
      load(values, copy);
#pragma unroll
      for (int i = 0; i < kRows; ++i) sums[i] += convert<T>(values[i]);
    });
#pragma unroll
    for (int i = 0; i < kRows; ++i) values[i] = convert<Element>(sums[i]);
  } else {
    auto source = place;
#pragma unroll
    for (int d = 0; d < kRank; ++d) {
      if ((kPadded >> d & 1) != 0) source.at[d] = arguments.margins[d].source_of(place.at[d]);
    }
    load(values, source);
  }
  Element* data = reinterpret_cast<Element*>(written.word) + place.offset(written);
#pragma unroll
  for (int i = 0; i < kRows; ++i) {
    if (i < rows) data[i * static_cast<Index>(written.strides[0])] = values[i];
  }
}
