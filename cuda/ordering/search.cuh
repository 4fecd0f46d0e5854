#pragma once

#include "loop.cuh"

template <class Element, int kRank>
struct NonzeroArguments {
  int64 elements;
  const Element* source;
  const int64* ends;
  int64* coordinates;
  int64 length;
  Divisor sizes[kRank];
};

/// A warp takes each segment. `T` is the compute type.
template <class Element, class T, class Index, int kRank, int kSegment>
__global__ void nonzero(const __grid_constant__ NonzeroArguments<Element, kRank> arguments) {
  wait_for_earlier_kernels();
  constexpr int kTogether = 8;
  const int64 segment = (static_cast<int64>(blockIdx.x) * blockDim.x + threadIdx.x) / kWarp;
  if (segment * kSegment >= arguments.elements) return;
  const int lane = threadIdx.x % kWarp;
  const int64 end = arguments.ends[segment];
  int64 next = segment > 0 ? arguments.ends[segment - 1] : 0;
  for (int done = 0; done < kSegment && next < end; done += kTogether * kWarp) {
    const int64 first = segment * kSegment + done + lane;
    Element values[kTogether] = {};
#pragma unroll
    for (int i = 0; i < kTogether; ++i) {
      if (first + i * kWarp < arguments.elements) values[i] = arguments.source[first + i * kWarp];
    }
#pragma unroll
    for (int i = 0; i < kTogether; ++i) {
      const bool is_listed = convert<T>(values[i]) != 0;
      const unsigned listed = __ballot_sync(~0U, is_listed);
      const int64 entry = next + __popc(listed & (1U << lane) - 1);
      if (is_listed && entry < end) {
        Chunk<Index, kRank, 1> place;
        place.locate(first + i * kWarp, arguments.sizes, arguments.length);
#pragma unroll
        for (int d = 0; d < kRank; ++d) arguments.coordinates[entry * kRank + d] = place.at[d];
      }
      next += __popc(listed);
    }
  }
}

template <class Element>
struct SearchArguments {
  int64 elements, values_in_row, length, right;
  const Element *sorted, *values;
  int64* counts;
};

template <class Element, class T>
__global__ void search(const __grid_constant__ SearchArguments<Element> arguments) {
  wait_for_earlier_kernels();
  const int64 number = static_cast<int64>(blockIdx.x) * blockDim.x + threadIdx.x;
  if (number >= arguments.elements) return;
  const Element* row = arguments.sorted + number / arguments.values_in_row * arguments.length;
  const T value = convert<T>(arguments.values[number]);
  int64 low = 0, high = arguments.length;
  while (low < high) {
    const int64 middle = (low + high) >> 1;
    const T entry = convert<T>(row[middle]);
    const bool passes = value != value || (arguments.right ? entry <= value : entry < value);
    low = passes ? middle + 1 : low;
    high = passes ? high : middle;
  }
  arguments.counts[number] = low;
}
