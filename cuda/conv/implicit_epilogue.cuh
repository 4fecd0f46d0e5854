#pragma once

#include "hopper.cuh"
#include "math.cuh"
#include "region_sums.cuh"
#include "streamed_operands.cuh"

// A warp's share of an implicit GEMM's results, from the tensor cores' sums through the formula to
// memory. The formula's other operands are copied to shared memory some blocks of rows ahead.

template <class P, class Loads>
class ImplicitEpilogue {
  using Formula = typename Loads::Of;
  using Inputs = typename Formula::Inputs;
  using T = typename P::T;
  using Total = typename P::Total;

 public:
  static constexpr int kWorkers = 2 * kWarpsOfGroup, kWarpRows = 16;

 private:
  static constexpr int kBlocks = P::kBlocks, kColumns = P::kColumns;
  /// A thread finishes chunks of kLanes channels, always the same ones.
  static constexpr int kLanes = 8, kChunksOfRow = kColumns / kLanes;
  static constexpr int kRowsAtOnce = kWarp / kChunksOfRow, kChunks = kWarpRows / kRowsAtOnce;
  static constexpr int kTogether = P::kTogether, kAhead = P::kAhead, kSums = P::kSums;
  /// An array cannot be empty.
  static constexpr int kRoomForSums = kSums > 0 ? kSums : 1;
  /// The padding keeps neighbouring rows in different banks.
  static constexpr int kStagedRowBytes = kColumns * sizeof(T) + 16;
  static constexpr int kPieceBytes = 16 * kWarp, kChunkBytes = Loads::kPieces * kPieceBytes;
  using Streams = StreamedOperands<Loads, kPieceBytes>;
  static_assert(Formula::kLanes == kLanes && kBlocks % kAhead == 0 && kChunks % kTogether == 0);
  static_assert(kSums * kColumns * sizeof(Total) <= kWarpRows * kStagedRowBytes);

  struct alignas(16) OfWarp {
    unsigned char staged[kWarpRows * kStagedRowBytes];
    /// The formula's operands of the next kAhead blocks. A thread reads only what it has copied.
    unsigned char streams[kAhead * kChunks * kChunkBytes + 16];
  };

 public:
  using Loop = LoopArguments<3, Formula::kSlots>;
  using Shared = OfWarp[kWorkers];

  /// Lane i holds the position in its group of the warp's i-th row of each block; -1 for none.
  struct Rows {
    int group, positions[kBlocks];
  };

  /// What stays in registers for a whole job.
  struct Job {
    Inputs fixed;
    Total totals[kRoomForSums][kLanes] = {};
  };

  ImplicitEpilogue(const Loop& loop, Shared& shared, int warp, int first_column)
      : loop_(loop),
        shared_(shared),
        warp_(warp),
        first_column_(first_column),
        channels_(loop.length) {}

  void start(const Rows& first_rows) const {
#pragma unroll
    for (int block = 0; block < kAhead; ++block) {
#pragma unroll 1
      for (int chunk = 0; chunk < kChunks; chunk += kTogether)
        fetch_streams(first_rows, block, chunk);
    }
  }

  Job start_job(int group) const {
    Job job;
    Formula::template load<Loads::kFixed>(
        job.fixed, loop_.slots, {{group, 0, min(own_column(), channels_ - kLanes)}, kLanes});
    return job;
  }

  void finish_tile(const float (&sums)[kBlocks][kColumns / 2], const Rows& rows,
                   const Rows& next_rows, Job& job) const {
    float terms[kRoomForSums][kLanes] = {};
#pragma unroll
    for (int block = 0; block < kBlocks; ++block) {
      stage(sums[block]);
      if constexpr (kSame<Total, float> || kSame<T, type::float16>) {
        finish(block, rows, next_rows, job.fixed, job.totals);
      } else {
        finish(block, rows, next_rows, job.fixed, terms);
        if (block + 1 < kBlocks && (block + 1) * kChunks % kExactTerms<T> != 0) continue;
#pragma unroll
        for (int s = 0; s < kSums * kLanes; ++s) {
          job.totals[s / kLanes][s % kLanes] += terms[s / kLanes][s % kLanes];
          terms[s / kLanes][s % kLanes] = 0;
        }
      }
    }
  }

  /// Stores the warp group's share of a job's sums, in one row of each of `partials`.
  void add_up(const Job& job, const Partials& partials, int64 row) const {
    const int half = warp_ / kWarpsOfGroup, member = threadIdx.x % kWarpGroup;
    const auto of_warp = [&](int i) { return reinterpret_cast<Total*>(shared_[i].staged); };
    __syncwarp();
#pragma unroll
    for (int s = 0; s < kSums * kLanes; ++s) {
      Total total = job.totals[s / kLanes][s % kLanes];
#pragma unroll
      for (int distance = kChunksOfRow; distance < kWarp; distance *= 2)
        total += __shfl_xor_sync(~0U, total, distance);
      if (member % kWarp < kChunksOfRow)
        of_warp(warp_)[s / kLanes * kColumns + member % kWarp * kLanes + s % kLanes] = total;
    }
    sync_threads<kWarpGroup>(3 + half);
    if (member < kColumns && first_column_ + member < channels_) {
#pragma unroll
      for (int s = 0; s < kSums; ++s) {
        Total total = 0;
#pragma unroll
        for (int i = 0; i < kWarpsOfGroup; ++i)
          total += of_warp(half * kWarpsOfGroup + i)[s * kColumns + member];
        static_cast<Total*>(partials[s])[row * channels_ + first_column_ + member] = total;
      }
    }
    sync_threads<kWarpGroup>(3 + half);
  }

 private:
  OfWarp& own() const { return shared_[warp_]; }
  int own_column() const { return first_column_ + threadIdx.x % kChunksOfRow * kLanes; }
  static int own_row(int chunk) { return chunk * kRowsAtOnce + threadIdx.x % kWarp / kChunksOfRow; }

  /// Of one of the thread's chunks in a block.
  typename Formula::Place place_of(const Rows& rows, int block, int chunk) const {
    return {{rows.group, __shfl_sync(~0U, rows.positions[block], own_row(chunk)), own_column()},
            kLanes};
  }
  bool exists(const typename Formula::Place& place) const {
    return place.at[1] >= 0 && own_column() < channels_;
  }

  unsigned char* stream_slot(int block, int chunk) const {
    return own().streams + (block % kAhead * kChunks + chunk) * kChunkBytes +
           threadIdx.x % kWarp * 16;
  }

  /// Starts to copy the operands that change from row to row, for kTogether chunks.
  void fetch_streams(const Rows& rows, int block, int first_chunk) const {
    if constexpr (Loads::kPieces > 0) {
#pragma unroll
      for (int i = 0; i < kTogether; ++i) {
        const auto place = place_of(rows, block, first_chunk + i);
        Streams::fetch(stream_slot(block, first_chunk + i), loop_.slots, place, exists(place));
      }
      end_copy_group();
    }
  }

  void read_chunk(Inputs& inputs, int block, int chunk) const {
    inputs.in0 = *reinterpret_cast<const Pack<T, kLanes>*>(
        own().staged + own_row(chunk) * kStagedRowBytes + threadIdx.x % kChunksOfRow * 16);
    Streams::read(inputs, stream_slot(block, chunk));
  }

  /// Rounds a block as a stored convolution is rounded, and turns it to give each thread chunks.
  void stage(const float (&sums)[kColumns / 2]) const {
    const int lane = threadIdx.x % kWarp;
    const unsigned row =
        shared_address(own().staged) + lane % kWarpRows * kStagedRowBytes + lane / kWarpRows * 16;
    __syncwarp();
#pragma unroll
    for (int chunk = 0; chunk < kChunksOfRow; chunk += 2) {
      unsigned pairs[4];
#pragma unroll
      for (int i = 0; i < 4; ++i)
        pairs[i] = pack_pair<T>(sums[4 * chunk + 2 * i], sums[4 * chunk + 2 * i + 1]);
      store_matrices(row + chunk * 16, pairs);
    }
    __syncwarp();
  }

  /// Applies the formula to kCount chunks that exist, and adds its last kSums results to `terms`.
  template <int kCount, class Sum>
  void apply(int block, int first_chunk, const typename Formula::Place* places, const Inputs& fixed,
             Sum (&terms)[kRoomForSums][kLanes]) const {
    const auto& slots = loop_.slots;
    float few[kRoomForSums][kLanes] = {};
    Inputs inputs[kCount];
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      inputs[i] = fixed;
      read_chunk(inputs[i], block, first_chunk + i);
    }
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      typename Formula::Results results;
      Formula::compute(results, inputs[i]);
      Formula::store(results, slots, places[i]);
      if constexpr (P::kKeeps) {
        *reinterpret_cast<Pack<T, kLanes>*>(reinterpret_cast<T*>(slots[0].word) +
                                            places[i].offset(slots[0])) = inputs[i].in0;
      }
#pragma unroll
      for (int s = 0; s < kSums * kLanes; ++s) {
        const int sum = s / kLanes, lane = s % kLanes;
        const float term = results[Formula::kResults - kSums + sum][lane];
        add_term<T>(terms[sum][lane], few[sum][lane], term, i, kCount);
      }
    }
  }

  /// A warp has nothing but its own instructions to hide their latency with, so where all its rows
  /// exist it takes several chunks with no branch between them.
  void finish(int block, const Rows& rows, const Rows& next_rows, const Inputs& fixed,
              auto& terms) const {
    const bool is_whole = __all_sync(~0U, rows.positions[block] >= 0);
#pragma unroll 1
    for (int first = 0; first < kChunks; first += kTogether) {
      if constexpr (Loads::kPieces > 0) wait_for_copy_groups<kAhead * kChunks / kTogether - 1>();
      if (is_whole) {
        typename Formula::Place places[kTogether];
#pragma unroll
        for (int i = 0; i < kTogether; ++i) places[i] = place_of(rows, block, first + i);
        if (own_column() < channels_) apply<kTogether>(block, first, places, fixed, terms);
      } else {
#pragma unroll 1
        for (int chunk = first; chunk < first + kTogether; ++chunk) {
          const auto place = place_of(rows, block, chunk);
          if (exists(place)) apply<1>(block, chunk, &place, fixed, terms);
        }
      }
      fetch_streams(block + kAhead < kBlocks ? rows : next_rows, (block + kAhead) % kBlocks, first);
    }
  }

  const Loop& loop_;
  Shared& shared_;
  int warp_, first_column_, channels_;
};
