#pragma once

#include "hopper.cuh"

// The main loop of a persistent GEMM on Hopper. One thread fetches operands through TMA. Warp
// groups take whole tiles in turn, so that one runs its epilogue while the next has the tensor
// cores. Clusters of two blocks that share their fetches measured no faster.

/// kTransposesA: the columns of `a` lie along memory. kTransposesB: the rows of `b` do.
template <class Element, bool kIsATransposed, bool kIsBTransposed, int kWidth, int kGroupCount,
          int kStageCount>
struct GemmForm {
  using T = Element;
  static constexpr bool kTransposesA = kIsATransposed, kTransposesB = kIsBTransposed;
  static constexpr int kHalves = 2, kHalfRows = 64, kRows = kHalves * kHalfRows, kColumns = kWidth,
                       kPanels = kColumns / kPanelColumns;
  static constexpr int kGroups = kGroupCount, kStages = kStageCount;
  static constexpr int kThreads = (kGroups + 1) * kWarpGroup;
  /// A thread's share of a tile.
  using Sums = float[kHalves][kColumns / 2];
};

/// The product of [rows, k] and [k, columns]. K may be cut into parts, each with tiles of its own.
struct GemmSizes {
  int rows, columns, k, parts = 1;
};

/// Where a tile starts.
struct GemmTile {
  int row, column, part;
};

template <class F>
class GemmPipeline {
  static constexpr int kStep = kPanelColumns;
  /// More than the fetching thread can be ahead of any group, so that none is overwritten unread.
  static constexpr int kTickets = 16;
  static_assert(F::kStages + 2 * F::kGroups < kTickets);

 public:
  struct Shared {
    struct Stage {
      PanelOf<F::kHalfRows> a[F::kHalves], b[F::kPanels];
    };
    Ring<Stage, F::kStages> stages;
    /// The numbers of the block's tiles, from its second on.
    Ring<int, kTickets> tickets;
  };

  /// The tensor maps have blocks of 64 rows, or for a `b` that is not transposed those of a tile.
  /// `counter` is zero, and is left so.
  GemmPipeline(Shared& shared, const TensorMap& a, const TensorMap& b, unsigned* counter)
      : shared_(shared), a_(a), b_(b), counter_(counter) {}

  /// A warp group calls `epilogue.prepare(tile)`
  /// before it multiplies, and `epilogue.finish(tile, sums)` after. Named barriers up to kGroups
  /// are taken.
  template <class Epilogue>
  void run(GemmSizes sizes, Epilogue epilogue) {
    if (threadIdx.x == 0) {
      shared_.stages.start(1, kWarpsOfGroup);
      shared_.tickets.start(1, 1);
    }
    __syncthreads();
    sizes_ = sizes;
    down_ = divide_up(sizes_.rows, F::kRows);
    across_ = divide_up(sizes_.columns, F::kColumns);
    tiles_ = down_ * across_ * sizes_.parts;
    steps_ = divide_up(max(sizes_.k, 1), kStep * sizes_.parts);
    if (const int group = warp_group(); group == F::kGroups) {
      lower_registers<F::kGroups == 2 ? 40 : 32>();
      if (threadIdx.x % kWarpGroup < kWarp && is_elected()) fetch();
    } else {
      raise_registers<F::kGroups == 2 ? 232 : 160>();
      multiply(group, epilogue);
    }
  }

 private:
  static int divide_up(int a, int b) { return (a + b - 1) / b; }

  /// Tiles run down a band of rows and then across it, so that those in flight share operands.
  GemmTile tile_of(int ticket) const {
    constexpr int kBand = 16;
    const int part = ticket / (down_ * across_), within = ticket - part * down_ * across_;
    const int top = within / (kBand * across_) * kBand, height = min(kBand, down_ - top);
    const int rest = within - top * across_, column = rest / height;
    return {(top + rest - column * height) * F::kRows, column * F::kColumns, part};
  }

  /// A block draws each tile but its first from the counter. One that starts late, because another
  /// kernel held its multiprocessor, then takes fewer.
  void fetch() {
    unsigned turn = 0, round = 0;
    for (int ticket = blockIdx.x; ticket < tiles_;) {
      const GemmTile tile = tile_of(ticket);
      ticket = gridDim.x + atomicInc(counter_, tiles_ - 1);
      for (int step = 0; step < steps_; ++step, ++turn) {
        fetch_step(tile, (tile.part * steps_ + step) * kStep, turn);
        if (step == min(steps_, F::kStages) - 1) announce(++round, ticket);
      }
    }
    // Each group must learn that the work is over.
    for (int more = 1; more < F::kGroups; ++more) announce(++round, tiles_);
  }

  void announce(unsigned round, int ticket) {
    shared_.tickets[round - 1] = ticket;
    shared_.tickets.filled(round - 1).arrive();
  }

  int ticket_of(unsigned round) const {
    if (round == 0) return blockIdx.x;
    shared_.tickets.wait_until_filled(round - 1);
    return shared_.tickets[round - 1];
  }

  void fetch_step(GemmTile tile, int k, unsigned turn) {
    auto& [a, b] = shared_.stages[turn];
    Barrier& filled = shared_.stages.acquire(turn, sizeof(a) + sizeof(b));
#pragma unroll
    for (int half = 0; half < F::kHalves; ++half) {
      const int row = tile.row + half * F::kHalfRows;
      a_.fetch(shared_address(a + half), F::kTransposesA ? k : row, F::kTransposesA ? row : k,
               filled);
    }
#pragma unroll
    for (int i = 0; i < (F::kTransposesB ? F::kPanels : 1); ++i) {
      b_.fetch(shared_address(b + i), F::kTransposesB ? k : tile.column,
               F::kTransposesB ? tile.column + i * kPanelColumns : k, filled);
    }
  }

  template <class Epilogue>
  void multiply(int group, Epilogue& epilogue) {
    for (unsigned round = group;; round += F::kGroups) {
      const int ticket = __shfl_sync(~0U, ticket_of(round), 0);
      if (ticket >= tiles_) return;
      const GemmTile tile = tile_of(ticket);
      epilogue.prepare(tile);
      if (round > 0) sync_threads<2 * kWarpGroup>(1 + group);

      typename F::Sums sums;
      unsigned turn = round * steps_;
      shared_.stages.wait_until_filled(turn);
      multiply_step<false>(sums, turn);
#pragma unroll 1
      for (int step = 1; step < steps_; ++step, ++turn) {
        shared_.stages.wait_until_filled(turn + 1);
        multiply_step<true>(sums, turn + 1);
        wait_for_gemms<1>();
        shared_.stages.release(turn);
      }
      arrive_at<2 * kWarpGroup>(1 + (group + 1) % F::kGroups);
      wait_for_gemms<0>(sums[0], sums[1]);
      shared_.stages.release(turn);
      epilogue.finish(tile, sums);
    }
  }

  template <bool kAdds>
  void multiply_step(typename F::Sums& sums, unsigned turn) {
    const auto& [a, b] = shared_.stages[turn];
    const uint64 left = describe_panels(shared_address(a)),
                 right = describe_panels(shared_address(b), F::kTransposesB ? sizeof(b[0]) : 16);
    begin_gemms();
#pragma unroll
    for (int k = 0; k < kStep / 16; ++k) {
#pragma unroll
      for (int half = 0; half < F::kHalves; ++half) {
        multiply_panels<typename F::T, F::kTransposesA, F::kTransposesB>(
            sums[half], left + half * sizeof(a[0]) / 16 + k * kPanelStep<F::kTransposesA>,
            right + k * kPanelStep<F::kTransposesB>, kAdds || k > 0);
      }
    }
    end_gemms();
  }

  Shared& shared_;
  const TensorMap &a_, &b_;
  unsigned* counter_;
  GemmSizes sizes_;
  int down_, across_, tiles_, steps_;
};
