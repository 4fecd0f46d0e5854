#pragma once

#include "hopper.cuh"
#include "loop.cuh"
#include "math.cuh"

// A GEMM whose result goes through a `Formula`, as its first operand, before it leaves the chip.
// A block takes tile after tile, with three kinds of work at once: a warp fetches operands, two
// warp groups multiply half a tile each, and two more map the halves of the tile before. So a
// formula as costly as a GELU runs on the ordinary cores while the tensor cores are busy. Wider
// tiles, and clusters that share their fetches, measured no faster.

template <class Formula, class T>
struct MappedGemmArguments {
  TensorMap a, b;
  /// These two are optional.
  const T* bias;
  T* gemm;
  /// [sums, halves of tiles, columns].
  float* partials;
  int64 rows, k;
  LoopArguments<2, Formula::kSlots> loop;
};

/// The last kSums results of the formula are summed over the rows. With kByRows, the rows of `b`
/// lie along memory.
template <class Formula, class T, bool kByRows, int kSums, int kSharedBytes>
class MappedGemm {
 public:
  using Arguments = MappedGemmArguments<Formula, T>;
  static constexpr int kHalves = 2, kThreads = 2 * kHalves * kWarpGroup + kWarp;

  MappedGemm(const Arguments& arguments, unsigned char* memory)
      : arguments_(arguments),
        shared_(*reinterpret_cast<Shared*>(memory + -shared_address(memory) % alignof(Shared))),
        rows_(arguments.rows),
        columns_(arguments.loop.length),
        across_((columns_ + kTileColumns - 1) / kTileColumns),
        tiles_((rows_ + kTileRows - 1) / kTileRows * across_),
        steps_((arguments.k + kStep - 1) / kStep) {}

  void run() {
    if (threadIdx.x == 0) {
      for (PipelineBarrier& stage : shared_.stage_barriers) stage.start(1, kHalves * kWarpsOfGroup);
      for (PipelineBarrier& half : shared_.half_barriers) half.start(kWarpGroup, kWarpGroup);
    }
    __syncthreads();
    // As the result of a shuffle, the compiler knows it to be the same in a whole warp.
    const int group = __shfl_sync(~0U, threadIdx.x / kWarpGroup, 0);
    if (group < kHalves) {
      multiply(group);
    } else if (group < 2 * kHalves) {
      map(group - kHalves);
    } else if (is_elected()) {
      fetch();
    }
  }

 private:
  using Sums = GroupSums<T>;
  static constexpr int kHalfRows = Sums::kRows, kTileRows = kHalves * kHalfRows,
                       kTileColumns = Sums::kColumns;
  /// The operands arrive in steps along K, of which several are under way.
  static constexpr int kStep = kPanelColumns, kStages = 5;
  static constexpr int kPanels = kTileColumns / kPanelColumns, kWarpsOfGroup = kWarpGroup / kWarp;
  static constexpr int kLanes = 8, kChunksOfRow = kPanelColumns / kLanes;
  /// Of a panel, for each thread that maps it.
  static constexpr int kChunks = kHalfRows * kChunksOfRow / kWarpGroup;
  /// An array cannot be empty.
  static constexpr int kRoomForSums = kSums > 0 ? kSums : 1;
  static_assert(Formula::kLanes == kLanes);

  struct alignas(1024) Panel {
    unsigned char bytes[kHalfRows * kPanelRowBytes];
  };
  /// The two barriers by which a buffer passes from its writers to its readers and back.
  struct PipelineBarrier {
    void start(int writers, int readers) {
      filled.start(writers);
      emptied.start(readers);
    }
    Barrier filled, emptied;
  };
  struct Shared {
    struct Stage {
      Panel a[kHalves], b[kPanels];
    } stages[kStages];
    Panel halves[kHalves][kPanels];
    /// Panels alternate between two, which saves each a second barrier.
    float column_sums[kRoomForSums][kHalves][2][kWarpsOfGroup][kPanelColumns];
    PipelineBarrier stage_barriers[kStages], half_barriers[kHalves];
  };

  static_assert(sizeof(Shared) + alignof(Shared) <= kSharedBytes);

  int first_row(int tile) const { return tile / across_ * kTileRows; }
  int first_column(int tile) const { return tile % across_ * kTileColumns; }

  void fetch() {
    unsigned turn = 0;
    for (int tile = blockIdx.x; tile < tiles_; tile += gridDim.x) {
      const int row = first_row(tile), column = first_column(tile);
      for (int k_start = 0; k_start < steps_ * kStep; k_start += kStep, ++turn) {
        auto& [a, b] = shared_.stages[turn % kStages];
        auto& [filled, emptied] = shared_.stage_barriers[turn % kStages];
        emptied.wait(turn / kStages - 1);
        filled.arrive_and_expect(sizeof(a) + sizeof(b));
        arguments_.a.fetch(shared_address(a), row, k_start, filled);
        if constexpr (kByRows) {
#pragma unroll
          for (int i = 0; i < kPanels; ++i)
            arguments_.b.fetch(shared_address(b + i), k_start, column + i * kPanelColumns, filled);
        } else {
          arguments_.b.fetch(shared_address(b), column, k_start, filled);
        }
      }
    }
  }

  void multiply(int half) {
    const int lane = threadIdx.x % kWarp;
    const auto release = [&](unsigned turn) {
      if (lane == 0) shared_.stage_barriers[turn % kStages].emptied.arrive();
    };
    Sums sums;
    unsigned turn = 0;
    for (int tile = blockIdx.x, round = 0; tile < tiles_; tile += gridDim.x, ++round) {
      // Loaded now, to have arrived by the end: a pair of each panel for each lane.
      Pack<T, 2> biases[kPanels] = {};
#pragma unroll
      for (int i = 0; i < kPanels; ++i) {
        const int column = first_column(tile) + i * kPanelColumns + 2 * lane;
        if (arguments_.bias != nullptr && column < columns_)
          biases[i] = *reinterpret_cast<const Pack<T, 2>*>(arguments_.bias + column);
      }
      for (int step = 0; step < steps_; ++step, ++turn) {
        const auto& stage = shared_.stages[turn % kStages];
        const uint64 a = describe_panels(shared_address(&stage.a[half])),
                     b = describe_panels(shared_address(stage.b), kByRows ? sizeof(Panel) : 16);
        shared_.stage_barriers[turn % kStages].filled.wait(turn / kStages);
        sums.begin();
#pragma unroll
        for (int k = 0; k < kStep; k += 16) {
          sums.template multiply<kByRows>(a + k * sizeof(T) / 16,
                                          b + k * (kByRows ? kPanelRowBytes : sizeof(T)) / 16,
                                          step > 0 || k > 0);
        }
        sums.end();
        sums.template wait<1>();
        if (step > 0) release(turn - 1);
      }
      sums.template wait<0>();
      release(turn - 1);
      shared_.half_barriers[half].emptied.wait(round - 1);
      stage_sums(sums.values, biases, shared_.halves[half]);
      shared_.half_barriers[half].filled.arrive();
    }
  }

  /// Adds the bias, and rounds as a stored GEMM is rounded.
  static void stage_sums(const float (&sums)[kTileColumns / 2], const Pack<T, 2> (&biases)[kPanels],
                         Panel (&to)[kPanels]) {
    const int lane = threadIdx.x % kWarp;
    const int row = threadIdx.x % kWarpGroup / kWarp * 16 + lane % 16;
#pragma unroll
    for (int first = 0; first < kTileColumns / kLanes; first += 2) {
      const int panel = first / kChunksOfRow;
      unsigned pairs[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int chunk = first + i / 2;
        const unsigned bits = __shfl_sync(~0U, reinterpret_cast<const unsigned&>(biases[panel]),
                                          chunk % kChunksOfRow * 4 + lane % 4);
        const T low{static_cast<unsigned short>(bits)},
            high{static_cast<unsigned short>(bits >> 16)};
        const float* pair = sums + 4 * first + 2 * i;
        pairs[i] = pack_pair<T>(pair[0] + convert<float>(low), pair[1] + convert<float>(high));
      }
      store_matrices(
          shared_address(&to[panel]) + panel_offset(row, first % kChunksOfRow + lane / 16), pairs);
    }
  }

  /// Where a thread's first chunk of a panel is. Its others are below it.
  struct Corner {
    int row, column;
  };
  static constexpr int kRowsBetweenChunks = kHalfRows / kChunks;

  Corner corner_of(int tile, int half, int panel) const {
    const int member = threadIdx.x % kWarpGroup;
    return {first_row(tile) + half * kHalfRows + member / kChunksOfRow,
            first_column(tile) + panel * kPanelColumns + member % kChunksOfRow * kLanes};
  }

  /// Outside the matrix, the nearest chunk inside.
  typename Formula::Place place_of(Corner corner, int chunk) const {
    return {{min(corner.row + chunk * kRowsBetweenChunks, rows_ - 1),
             min(corner.column, columns_ - kLanes)},
            kLanes};
  }

  void map(int half) {
    const int member = threadIdx.x % kWarpGroup;
    const auto& slots = arguments_.loop.slots;
    // The other operands of each chunk are loaded a panel ahead.
    typename Formula::Inputs inputs[kChunks];
    Corner next = corner_of(blockIdx.x, half, 0);
#pragma unroll
    for (int i = 0; i < kChunks; ++i)
      Formula::template load<~1ULL>(inputs[i], slots, place_of(next, i));

    for (int tile = blockIdx.x, round = 0; tile < tiles_; tile += gridDim.x, ++round) {
      shared_.half_barriers[half].filled.wait(round);
#pragma unroll 1
      for (int panel = 0; panel < kPanels; ++panel) {
        const Corner corner = next;
        const bool is_last = panel + 1 == kPanels;
        next = is_last ? corner_of(tile + gridDim.x, half, 0) : corner_of(tile, half, panel + 1);
#pragma unroll
        for (int i = 0; i < kChunks; ++i) {
          const int offset =
              panel_offset(member / kChunksOfRow + i * kRowsBetweenChunks, member % kChunksOfRow);
          inputs[i].in0 =
              *reinterpret_cast<const Pack<T, kLanes>*>(shared_.halves[half][panel].bytes + offset);
        }
        if (is_last) shared_.half_barriers[half].emptied.arrive();

        float sums[kRoomForSums][kLanes] = {};
#pragma unroll
        for (int i = 0; i < kChunks; ++i) {
          typename Formula::Results results;
          Formula::compute(results, inputs[i]);
          const int row = corner.row + i * kRowsBetweenChunks;
          if (row < rows_ && corner.column < columns_) {
            const typename Formula::Place place{{row, corner.column}, kLanes};
            Formula::store(results, slots, place);
            if (arguments_.gemm != nullptr) {
              *reinterpret_cast<Pack<T, kLanes>*>(arguments_.gemm + place.offset(slots[0])) =
                  inputs[i].in0;
            }
#pragma unroll
            for (int s = 0; s < kSums * kLanes; ++s)
              sums[s / kLanes][s % kLanes] +=
                  results[Formula::kResults - kSums + s / kLanes][s % kLanes];
          }
          Formula::template load<~1ULL>(inputs[i], slots, place_of(next, i));
        }
        if constexpr (kSums > 0) add_up(sums, tile, half, panel, (round * kPanels + panel) % 2);
      }
    }
  }

  /// Stores a panel's sums over its rows in `partials`.
  void add_up(float (&sums)[kRoomForSums][kLanes], int tile, int half, int panel, int parity) {
    const int member = threadIdx.x % kWarpGroup;
#pragma unroll
    for (int s = 0; s < kSums; ++s) {
      float* of_warp = shared_.column_sums[s][half][parity][member / kWarp];
#pragma unroll
      for (int lane = 0; lane < kLanes; ++lane) {
        for (int distance = kChunksOfRow; distance < kWarp; distance *= 2)
          sums[s][lane] += __shfl_xor_sync(~0U, sums[s][lane], distance);
        if (member % kWarp < kChunksOfRow) of_warp[member % kWarp * kLanes + lane] = sums[s][lane];
      }
    }
    sync_threads<kWarpGroup>(1 + half);
    const int column = first_column(tile) + panel * kPanelColumns + member;
    if (member >= kPanelColumns || column >= columns_) return;
#pragma unroll
    for (int s = 0; s < kSums; ++s) {
      float sum = 0;
      for (const auto& of_warp : shared_.column_sums[s][half][parity]) sum += of_warp[member];
      const int64 row = (s * (tiles_ / across_) + tile / across_) * kHalves + half;
      arguments_.partials[row * columns_ + column] = sum;
    }
  }

  const Arguments& arguments_;
  Shared& shared_;
  int rows_, columns_, across_, tiles_, steps_;
};

template <class Gemm>
__global__ void __launch_bounds__(Gemm::kThreads, 1)
    mapped_gemm(const __grid_constant__ typename Gemm::Arguments arguments) {
  extern __shared__ unsigned char memory[];
  Gemm(arguments, memory).run();
}
