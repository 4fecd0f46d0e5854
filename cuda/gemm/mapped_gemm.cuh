#pragma once

#include "gemm_pipeline.cuh"
#include "loop.cuh"
#include "math.cuh"

// A GEMM whose result goes through a `Formula`, as its first operand, before it leaves the chip. A
// formula as costly as a GELU then runs on the ordinary cores while the tensor cores are busy.

/// Another operand of the formula, whose part for a tile is worth fetching into the cache early.
struct StreamedOperand {
  const char* data;
  int64 row_bytes, element_bytes;
};

template <class Formula, class T>
struct MappedGemmArguments {
  TensorMap a, b;
  unsigned* counter;
  /// These two are optional.
  const int64* rows_in_use;
  const T* bias;
  T* gemm;
  /// [sums, tiles down, columns].
  float* partials;
  int64 rows, k;
  StreamedOperand streamed[2];
  LoopArguments<2, Formula::kSlots> loop;
};

/// Each warp turns its 16 rows of half a tile in shared memory, so that a thread gets neighbouring
/// columns, and maps them. The last kSums results of the formula are summed over the rows.
/// kAhead has a bit for each other operand that is a tensor.
template <class Formula, class F, int kSums, bool kKeepsGemm, uint64 kAhead>
class MappingEpilogue {
  using T = typename F::T;
  using Place = typename Formula::Place;
  static constexpr int kWarpRows = 16, kLanes = 8, kChunksOfRow = kPanelColumns / kLanes;
  /// Of a warp's panel, for each thread. They lie below each other.
  static constexpr int kRowsBetweenChunks = kWarp / kChunksOfRow,
                       kChunks = kWarpRows / kRowsBetweenChunks;
  /// An array cannot be empty.
  static constexpr int kRoomForSums = kSums > 0 ? kSums : 1;
  /// A thread's rounded share of half a tile, as `store_matrices` takes it.
  using Squares = unsigned[F::kColumns / 16][4];
  static_assert(Formula::kLanes == kLanes);
  struct Loaded {
    typename Formula::Inputs inputs[kChunks];
  };

 public:
  using Arguments = MappedGemmArguments<Formula, T>;
  struct Shared {
    PanelOf<kWarpRows> panels[F::kGroups * kWarpsOfGroup][F::kPanels];
    float2 column_sums[kRoomForSums][F::kGroups * kWarpsOfGroup][F::kColumns / 2];
  };

  MappingEpilogue(const Arguments& arguments, Shared& shared)
      : arguments_(arguments), shared_(shared) {}

  void prepare(GemmTile tile) {
#pragma unroll
    for (int i = 0; i < F::kPanels; ++i) {
      const int column = min(tile.column + i * kPanelColumns + 2 * lane(), columns() - 2);
      if (arguments_.bias != nullptr)
        biases_[i] = *reinterpret_cast<const unsigned*>(arguments_.bias + column);
    }
    const int row = tile.row + threadIdx.x % kWarpGroup;
#pragma unroll
    for (const auto& [data, row_bytes, element_bytes] : arguments_.streamed) {
      if (data == nullptr || row >= rows()) continue;
      const char* first = data + row * row_bytes + tile.column * element_bytes;
      const int bytes = min(F::kColumns, columns() - tile.column) * element_bytes;
      asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(first), "r"(bytes));
    }
  }

  void finish(GemmTile tile, typename F::Sums& sums) {
    if (arguments_.bias != nullptr) add_biases(sums);
    Squares squares;
    round(squares, sums[0]);
    stage(squares);
    round(squares, sums[1]);

    // The other operands are loaded a panel ahead.
    int row = tile.row + warp() % kWarpsOfGroup * kWarpRows + lane() / kChunksOfRow;
    const int first_column = tile.column + lane() % kChunksOfRow * kLanes;
    Loaded next = load(row, first_column);
#pragma unroll 1
    for (int half = 0; half < F::kHalves; ++half, row += F::kHalfRows) {
      if (half > 0) stage(squares);
#pragma unroll 1
      for (int panel = 0; panel < F::kPanels; ++panel) {
        const int column = first_column + panel * kPanelColumns;
        const bool is_last = panel + 1 == F::kPanels;
        const Loaded own = next;
        next = load(is_last && half == 0 ? row + F::kHalfRows : row,
                    is_last ? (half == 0 ? first_column : column) : column + kPanelColumns);
        float column_sums[kRoomForSums][kLanes] = {};
        map(own, panel, row, column, column_sums);
        if constexpr (kSums > 0) add_up_in_warp(column_sums, panel, half > 0);
      }
    }
    if constexpr (kSums > 0) store_partials(tile);
  }

 private:
  static int lane() { return threadIdx.x % kWarp; }
  static int warp() { return threadIdx.x / kWarp; }
  int rows() const { return arguments_.rows; }
  int columns() const { return arguments_.loop.length; }

  void add_biases(typename F::Sums& sums) const {
#pragma unroll
    for (int chunk = 0; chunk < F::kColumns / kLanes; ++chunk) {
      const unsigned bits =
          __shfl_sync(~0U, biases_[chunk / kChunksOfRow], chunk % kChunksOfRow * 4 + lane() % 4);
      const float pair[2] = {convert<float>(T{static_cast<unsigned short>(bits)}),
                             convert<float>(T{static_cast<unsigned short>(bits >> 16)})};
#pragma unroll
      for (int i = 0; i < 4 * F::kHalves; ++i) sums[i / 4][4 * chunk + i % 4] += pair[i % 2];
    }
  }

  /// As a stored GEMM is rounded.
  static void round(Squares& squares, const float (&sums)[F::kColumns / 2]) {
#pragma unroll
    for (int i = 0; i < F::kColumns / 4; ++i)
      squares[i / 4][i % 4] = pack_pair<T>(sums[2 * i], sums[2 * i + 1]);
  }

  void stage(const Squares& squares) const {
    __syncwarp();  // Other lanes may still be reading.
#pragma unroll
    for (int i = 0; i < F::kColumns / 16; ++i) {
      store_matrices(shared_address(&shared_.panels[warp()][2 * i / kChunksOfRow]) +
                         panel_offset(lane() % 16, 2 * i % kChunksOfRow + lane() / 16),
                     squares[i]);
    }
    __syncwarp();
  }

  /// Outside the matrix, the nearest chunk inside.
  Place nearest_place(int row, int column, int chunk) const {
    return {{min(row + chunk * kRowsBetweenChunks, rows() - 1), min(column, columns() - kLanes)},
            kLanes};
  }

  Loaded load(int row, int column) const {
    Loaded loaded;
#pragma unroll
    for (int i = 0; i < kChunks; ++i) {
      Formula::template load<kAhead>(loaded.inputs[i], arguments_.loop.slots,
                                     nearest_place(row, column, i));
    }
    return loaded;
  }

  /// All the arithmetic comes before any branch, as a warp has few others to hide its latency.
  void map(Loaded own, int panel, int first_row, int column,
           float (&column_sums)[kRoomForSums][kLanes]) const {
    const auto& slots = arguments_.loop.slots;
    typename Formula::Results results[kChunks];
#pragma unroll
    for (int i = 0; i < kChunks; ++i) {
      own.inputs[i].in0 = *reinterpret_cast<const Pack<T, kLanes>*>(
          shared_.panels[warp()][panel].bytes +
          panel_offset(lane() / kChunksOfRow + i * kRowsBetweenChunks, lane() % kChunksOfRow));
      Formula::template load<~kAhead & ~1ULL>(own.inputs[i], slots,
                                              nearest_place(first_row, column, i));
      Formula::compute(results[i], own.inputs[i]);
    }
#pragma unroll
    for (int i = 0; i < kChunks * Formula::kResults; ++i)
      pin(results[i / Formula::kResults][i % Formula::kResults]);
    const auto deliver = [&](int i) {
      const Place place{{first_row + i * kRowsBetweenChunks, column}, kLanes};
      Formula::store(results[i], slots, place);
      if constexpr (kKeepsGemm) {
        *reinterpret_cast<Pack<T, kLanes>*>(arguments_.gemm + place.offset(slots[0])) =
            own.inputs[i].in0;
      }
#pragma unroll
      for (int s = 0; s < kSums * kLanes; ++s)
        column_sums[s / kLanes][s % kLanes] +=
            results[i][Formula::kResults - kSums + s / kLanes][s % kLanes];
    };
#pragma unroll
    for (int i = 0; i < kChunks; ++i) {
      if (first_row + i * kRowsBetweenChunks < rows() && column < columns()) deliver(i);
    }
  }

  /// Four lanes have the same eight columns. They trade halves twice, which leaves each with two.
  void add_up_in_warp(float (&sums)[kRoomForSums][kLanes], int panel, bool adds) const {
#pragma unroll
    for (int s = 0; s < kSums; ++s) {
#pragma unroll
      for (int kept = kLanes / 2; kept >= 2; kept /= 2) {
        const int distance = kept * kChunksOfRow / 2;
        const bool is_upper = (lane() & distance) != 0;
#pragma unroll
        for (int i = 0; i < kept; ++i) {
          const float low = sums[s][i], high = sums[s][kept + i];
          sums[s][i] =
              (is_upper ? high : low) + __shfl_xor_sync(~0U, is_upper ? low : high, distance);
        }
      }
      float2& pair =
          shared_
              .column_sums[s][warp()][panel * kPanelColumns / 2 +
                                      lane() % kChunksOfRow * kLanes / 2 + lane() / kChunksOfRow];
      const float2 earlier = adds ? pair : float2{};
      pair = {earlier.x + sums[s][0], earlier.y + sums[s][1]};
    }
  }

  /// The group meets again before its next tile, so no warp overwrites sums that are still read.
  void store_partials(GemmTile tile) const {
    const int group = threadIdx.x / kWarpGroup, pair = threadIdx.x % kWarpGroup;
    sync_threads<kWarpGroup>(1 + F::kGroups + group);
    const int column = tile.column + 2 * pair, down = (rows() + F::kRows - 1) / F::kRows;
    if (2 * pair >= F::kColumns || column >= columns()) return;
#pragma unroll
    for (int s = 0; s < kSums; ++s) {
      float2 sum = {};
#pragma unroll
      for (int member = 0; member < kWarpsOfGroup; ++member) {
        const float2 part = shared_.column_sums[s][group * kWarpsOfGroup + member][pair];
        sum = {sum.x + part.x, sum.y + part.y};
      }
      const int64 row = s * down + tile.row / F::kRows;
      *reinterpret_cast<float2*>(arguments_.partials + row * columns() + column) = sum;
    }
  }

  const Arguments& arguments_;
  Shared& shared_;
  /// Loaded before the tile is multiplied: a pair of each panel for each lane.
  unsigned biases_[F::kPanels] = {};
};

template <class Formula, class F, int kSums, bool kKeepsGemm, uint64 kAhead, int kSharedBytes>
__global__ void __launch_bounds__(F::kThreads, 1)
    mapped_gemm(const __grid_constant__ MappedGemmArguments<Formula, typename F::T> arguments) {
  wait_for_earlier_kernels();
  using Epilogue = MappingEpilogue<Formula, F, kSums, kKeepsGemm, kAhead>;
  struct Shared {
    typename GemmPipeline<F>::Shared pipeline;
    typename Epilogue::Shared epilogue;
  };
  static_assert(sizeof(Shared) + alignof(Shared) <= kSharedBytes);
  Shared& shared = aligned_shared_memory<Shared>();
  const int64* in_use = arguments.rows_in_use;
  const GemmSizes sizes{static_cast<int>(in_use != nullptr ? *in_use : arguments.rows),
                        static_cast<int>(arguments.loop.length), static_cast<int>(arguments.k)};
  GemmPipeline<F>(shared.pipeline, arguments.a, arguments.b, arguments.counter)
      .run(sizes, Epilogue(arguments, shared.epilogue));
}
