#pragma once

#include "fault.h"
#include "loop.cuh"

using mezzo::cuda::Fault;
using mezzo::cuda::FaultLog;

constexpr int64 kNowhere = 0x7FFFFFFFFFFFFFFF;

template <class TargetType, class PositionType, class SourceType, bool kAdds, int kEntryRank,
          int kColumnRank>
struct OrderedScatter {
  using Target = TargetType;
  using Position = PositionType;
  using Source = SourceType;
  static constexpr bool kAccumulates = kAdds;
  enum Operand { kTarget, kIndex, kSource };

  int64 entry_count, column_count;
  /// Of the indexed dimension; `least` is the lowest index allowed.
  int64 size, stride, least;
  const char* op;
  FaultLog log;
  /// Each entry's offset in the target; those offsets in rising order; and the entries in that
  /// order.
  int64 *destinations, *sorted, *order;
  LoopArguments<kEntryRank, 3> entries;
  LoopArguments<kColumnRank, 3> columns;

  template <int kRank>
  __device__ static int64 offset(const LoopArguments<kRank, 3>& loop, int64 number,
                                 Operand operand) {
    Chunk<int64, kRank, 1> place;
    place.locate(number, loop.sizes, loop.length);
    return place.offset(loop.slots[operand]);
  }
  template <class T>
  __device__ T* data(Operand operand) const {
    return reinterpret_cast<T*>(entries.slots[operand].word);
  }
};

template <class Scatter>
__global__ void find_destinations(const __grid_constant__ Scatter s) {
  wait_for_earlier_kernels();
  const int64 entry = static_cast<int64>(blockIdx.x) * blockDim.x + threadIdx.x;
  if (entry >= s.entry_count) return;
  const int64 position =
      s.template data<typename Scatter::Position>(s.kIndex)[s.offset(s.entries, entry, s.kIndex)];
  if (position < s.least || position >= s.size) {
    s.log.report({Fault::kBadIndex, s.op, position, s.size});
    s.destinations[entry] = kNowhere;
    return;
  }
  s.destinations[entry] = s.offset(s.entries, entry, s.kTarget) +
                          (position < 0 ? position + s.size : position) * s.stride;
}

/// The thread at the start of a run of equal destinations writes for all of it.
template <class Scatter>
__global__ void write_runs(const __grid_constant__ Scatter s) {
  wait_for_earlier_kernels();
  using Target = typename Scatter::Target;
  const int64 number = static_cast<int64>(blockIdx.x) * blockDim.x + threadIdx.x;
  const int64 first = number / s.column_count, column = number % s.column_count;
  if (first >= s.entry_count) return;
  const int64 destination = s.sorted[first];
  if (destination == kNowhere || (first > 0 && s.sorted[first - 1] == destination)) return;

  Target& target =
      s.template data<Target>(s.kTarget)[destination + s.offset(s.columns, column, s.kTarget)];
  const auto* source =
      s.template data<typename Scatter::Source>(s.kSource) + s.offset(s.columns, column, s.kSource);
  Target value = target;
  for (int64 i = first; i < s.entry_count && s.sorted[i] == destination; ++i) {
    const Target next = convert<Target>(source[s.offset(s.entries, s.order[i], s.kSource)]);
    if constexpr (Scatter::kAccumulates) {
      value += next;
    } else {
      value = next;
    }
  }
  target = value;
}
