#pragma once

#include "common.cuh"

// A stable merge sort of rows: blocks sort tiles in shared memory, then runs merge in pairs.

template <class Element>
struct SortArguments {
  int64 rows, length;
  /// The size of a tile, or of the runs that are sorted already: a power of two.
  int64 run;
  int64 descending;
  const Element* values;
  const int64* positions;
  Element* sorted_values;
  int64* sorted_positions;
};

/// NaN is the largest value.
template <class Key>
__device__ bool precedes(Key a, Key b, bool descending) {
  const Key low = descending ? b : a, high = descending ? a : b;
  return low < high || (low == low && high != high);
}

/// A bitonic network. Ties go by place, which makes it stable and puts the padding last.
template <class Element, class Key>
__global__ void sort_tiles(const __grid_constant__ SortArguments<Element> arguments) {
  constexpr int kLargestTile = 2048;
  __shared__ Key keys[kLargestTile];
  __shared__ short places[kLargestTile];
  const int tile = arguments.run;
  const int64 tiles = (arguments.length + tile - 1) / tile;
  const int64 start = blockIdx.x % tiles * tile;
  const int64 offset = blockIdx.x / tiles * arguments.length + start;
  const int count = min(arguments.length - start, arguments.run);
  for (int i = threadIdx.x; i < tile; i += blockDim.x) {
    keys[i] = i < count ? convert<Key>(arguments.values[offset + i]) : Key{};
    places[i] = i;
  }

  const auto in_order = [&](int i, int j) {
    if (places[i] < count && places[j] < count) {
      if (precedes(keys[i], keys[j], arguments.descending)) return true;
      if (precedes(keys[j], keys[i], arguments.descending)) return false;
    }
    return places[i] < places[j];
  };
  for (int size = 2; size <= tile; size *= 2) {
    for (int distance = size / 2; distance > 0; distance /= 2) {
      __syncthreads();
      for (int pair = threadIdx.x; pair < tile / 2; pair += blockDim.x) {
        const int i = 2 * pair - (pair & (distance - 1)), j = i + distance;
        if (in_order(i, j) == ((i & size) == 0)) continue;
        const Key key = keys[i];
        const short place = places[i];
        keys[i] = keys[j], places[i] = places[j];
        keys[j] = key, places[j] = place;
      }
    }
  }
  __syncthreads();
  for (int i = threadIdx.x; i < count; i += blockDim.x) {
    arguments.sorted_values[offset + i] = convert<Element>(keys[i]);
    arguments.sorted_positions[offset + i] = start + places[i];
  }
}

/// Each thread moves one element, past as many of the neighbouring run as must come before it.
template <class Element, class Key>
__global__ void merge_runs(const __grid_constant__ SortArguments<Element> arguments) {
  const int64 number = static_cast<int64>(blockIdx.x) * blockDim.x + threadIdx.x;
  const int64 length = arguments.length, run = arguments.run;
  if (number >= arguments.rows * length) return;
  const int64 place = number % length, row = number - place;
  const int64 own = place & ~(run - 1), neighbour = own ^ run;
  const Element value = arguments.values[number];
  const Key key = convert<Key>(value);

  int64 low = 0, high = min(run, length - neighbour);
  while (low < high) {
    const int64 middle = (low + high) / 2;
    const Key rival = convert<Key>(arguments.values[row + neighbour + middle]);
    // Of equal values, those of the earlier run come first.
    const bool rival_first = neighbour < own ? !precedes(key, rival, arguments.descending)
                                             : precedes(rival, key, arguments.descending);
    (rival_first ? low : high) = middle + rival_first;
  }
  const int64 target = row + min(own, neighbour) + (place - own) + low;
  arguments.sorted_values[target] = value;
  arguments.sorted_positions[target] = arguments.positions[number];
}
