#pragma once

#include "reduce.cuh"

// Each pass has a `Formula` from cuda/jit/formula_kernel.cpp. The first kKept dimensions of every
// loop number the rows.

/// A thread's place among the `size` threads that share a row, which are `spacing` threads apart.
struct Team {
  int64 row;
  int member, size, spacing;
  /// False past the last row. Such a thread still has to meet every barrier.
  bool active;

  /// Gives each member the total of all.
  template <int kThreads, class Total>
  __device__ void combine(Total& total) const {
    __shared__ Total shared[kThreads];
    for (int distance = size / 2 * spacing; distance >= spacing; distance /= 2) {
      if (distance < kWarp) {
        total.add({__shfl_xor_sync(~0U, total.value, distance)});
      } else {
        shared[threadIdx.x] = total;
        __syncthreads();
        total.add(shared[threadIdx.x ^ distance]);
        __syncthreads();
      }
    }
  }
};

/// The operands that have a bit in kFixed stay the same along a row.
template <class RowFormula, bool kWhole, uint64 kFixed, int kTogether>
struct RowLoop {
  using Formula = RowFormula;
  using Place = typename Formula::Place;
  using Index = typename Place::Index;

  /// In one row.
  int64 chunks;
  LoopArguments<Formula::kRank, Formula::kSlots> loop;

  /// Calls `use(results, chunk, is_own)` on this thread's share of its row and on a few repeats,
  /// and returns a place in the row.
  template <int kKept, class Use>
  __device__ Place walk(const Team& team, Use use) const {
    Place place{{}, 1};
    if (!team.active) return place;
    place.template locate<0, kKept>(team.row, loop.sizes, loop.length);
    typename Formula::Inputs fixed;
    Formula::template load<kFixed>(fixed, loop.slots, place);
    // Counting down keeps the numbers within the range of an Index.
#pragma unroll 1
    for (Index left = chunks - team.member; left > 0; left -= kTogether * team.size) {
      const auto locate = [&](int i) {
        Place chunk = place;
        chunk.template locate<kKept, Formula::kRank, kWhole>(
            static_cast<Index>(chunks) - max(left - i * team.size, Index{1}), loop.sizes,
            loop.length);
        return chunk;
      };
      evaluate_together<Formula, kFixed, kTogether>(
          fixed, loop.slots, locate, [&](int i, const auto& results, const Place& chunk) {
            use(results, chunk, left > i * team.size);
          });
    }
    return place;
  }
};

template <class Rows, int kReduction>
struct ReducePass {
  using Formula = typename Rows::Formula;
  double scale;
  Rows rows;

  template <int kThreads, int kKept>
  __device__ void run(const Team& team) const {
    using T = typename Formula::T;
    using Total = Accumulator<T, kReduction>;
    Total totals[Formula::kResults];
    for (Total& total : totals) total = Total::identity();
    const auto place = rows.template walk<kKept>(team, [&](const auto& results, const auto& chunk,
                                                           bool is_own) {
#pragma unroll
      for (int r = 0; r < Formula::kResults; ++r) {
#pragma unroll
        for (int lane = 0; lane < Formula::kLanes; ++lane) {
          totals[r].add(is_own && lane < chunk.count ? Total{results[r][lane]} : Total::identity());
        }
      }
    });
#pragma unroll
    for (int r = 0; r < Formula::kResults; ++r) {
      team.combine<kThreads>(totals[r]);
      if (team.active && team.member == 0) {
        Formula::store_one(r, totals[r].value * static_cast<T>(scale), rows.loop.slots,
                           [&](const auto& slot) { return place.offset(slot); });
      }
    }
    __syncthreads();  // The passes that follow load these totals.
  }
};

template <class Rows>
struct MapPass {
  Rows rows;

  template <int kThreads, int kKept>
  __device__ void run(const Team& team) const {
    rows.template walk<kKept>(team, [&](const auto& results, const auto& chunk, bool is_own) {
      if (is_own) Rows::Formula::store(results, rows.loop.slots, chunk);
    });
  }
};

struct RowDivision {
  int64 rows;
  /// Powers of two. The spacing is 1, unless neighbouring addresses belong to different rows.
  int64 sharers, spacing;
};

template <class... Passes>
struct RowPassesArguments : RowDivision, Passes... {};

template <int kThreads, int kKept, class... Passes>
__global__ void __launch_bounds__(kThreads)
    row_passes(const __grid_constant__ RowPassesArguments<Passes...> arguments) {
  wait_for_earlier_kernels();
  const RowDivision& division = arguments;
  const int size = division.sharers, spacing = division.spacing;
  const int64 row = static_cast<int64>(blockIdx.x) * (kThreads / size) +
                    (spacing == 1 ? threadIdx.x / size : threadIdx.x % spacing);
  const Team team{row, static_cast<int>(threadIdx.x) / spacing % size, size, spacing,
                  row < division.rows};
  (static_cast<const Passes&>(arguments).template run<kThreads, kKept>(team), ...);
}
