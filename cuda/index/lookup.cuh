#pragma once

#include "fault.h"
#include "loop.cuh"

using mezzo::cuda::Fault;
using mezzo::cuda::FaultLog;

enum Transport { kGather, kScatter, kScatterAdd };

template <int kRank>
struct LookupArguments {
  int64 elements;
  /// Of the indexed dimension; `least` is the lowest index allowed.
  int64 size, stride, least;
  /// Blocks take turns at several copies of the indexed tensor, which lie this far apart.
  int64 copies, copy_stride;
  const char* op;
  FaultLog log;
  /// The slots are the indexed tensor, the index and the other tensor.
  LoopArguments<kRank, 3> loop;
};

template <class T>
__device__ void add_atomically(T* target, T value) {
  if constexpr (kSame<T, int64>) {
    atomicAdd(reinterpret_cast<uint64*>(target), static_cast<uint64>(value));
  } else {
    atomicAdd(target, value);
  }
}

template <Transport kTransport, class Indexed, class Position, class Other, class Index, int kRank>
__global__ void lookup(const __grid_constant__ LookupArguments<kRank> arguments) {
  const int64 number = static_cast<int64>(blockIdx.x) * blockDim.x + threadIdx.x;
  if (number >= arguments.elements) return;
  const auto& slots = arguments.loop.slots;
  Chunk<Index, kRank, 1> chunk;
  chunk.locate(number, arguments.loop.sizes, arguments.loop.length);
  Other* other = reinterpret_cast<Other*>(slots[2].word) + chunk.offset(slots[2]);

  int64 position = reinterpret_cast<const Position*>(slots[1].word)[chunk.offset(slots[1])];
  if (position < arguments.least || position >= arguments.size) {
    arguments.log.report({Fault::kBadIndex, arguments.op, position, arguments.size});
    if (kTransport == kGather) *other = {};
    return;
  }
  if (position < 0) position += arguments.size;
  Indexed* indexed = reinterpret_cast<Indexed*>(slots[0].word) + chunk.offset(slots[0]) +
                     position * arguments.stride;
  if constexpr (kTransport == kScatterAdd)
    indexed += blockIdx.x % static_cast<unsigned>(arguments.copies) * arguments.copy_stride;
  if constexpr (kTransport == kGather) {
    *other = *indexed;
  } else if constexpr (kTransport == kScatter) {
    *indexed = convert<Indexed>(*other);
  } else {
    add_atomically(indexed, convert<Indexed>(*other));
  }
}
