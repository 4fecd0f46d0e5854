#pragma once

#include "hopper.cuh"

// Both passes of a linear loss have the form of attention whose values are its keys. A block owns
// 128 rows of one matrix, and sweeps over a part of the other, 128 rows at a time. It multiplies
// the two to get logits, turns those into weights, and adds up the swept rows by those weights. Its
// two warp groups own half the rows each, and take turns: one weighs while the other multiplies.

struct SweepArguments {
  TensorMap owned, swept;
  /// [terms, tiles, 128]: what the weights need to know of each swept row.
  const float* terms;
  /// [parts, owned rows, whole panels].
  float* sums;
  int64 owned_rows, tiles, tiles_of_part;
};

constexpr int kSweepTile = 128;

/// A thread's share of a warp group's logits, as `GroupSums` holds them.
struct LogitShare {
  static constexpr int kCount = kSweepTile / 2;
  /// Value i is in the first or the second of the thread's two rows, which are 8 apart.
  static constexpr int row(int i) { return i / 2 % 2; }
  /// Values i and i + 1, for an even i, are in this column and the next.
  static int column(int i) { return i / 4 * 8 + threadIdx.x % 4 * 2; }
};

/// `Weigher` has kTerms, is made from a thread's first row, and has `weigh(logits, terms, sums)`
/// and `finish()`.
template <class T, int kPanels, int kStages, int kSharedBytes, class Weigher>
class LogitSweep {
 public:
  static constexpr int kGroups = 2, kThreads = kGroups * kWarpGroup;
  struct Arguments {
    SweepArguments sweep;
    typename Weigher::Arguments weigher;
  };

  explicit LogitSweep(const Arguments& arguments)
      : arguments_(arguments.sweep),
        shared_(aligned_shared_memory<Shared>()),
        warp_(warp_of_block()),
        row_(blockIdx.x * kSweepTile + warp_ * 16 + threadIdx.x % kWarp / 4),
        first_tile_(blockIdx.y * arguments_.tiles_of_part),
        tiles_(min(arguments_.tiles_of_part, arguments_.tiles - first_tile_)),
        weigher_(arguments.weigher, row_) {}

  void run() {
    if (threadIdx.x == 0) start();
    __syncthreads();
    if (group() == 1) pass_turn();
    shared_.owned_filled.wait(0);
    shared_.ring.wait_until_filled(0);
    logits_.begin();
    score(0);
    logits_.template wait<0>();
    for (int tile = 0; tile + 1 < tiles_; ++tile) step<false>(tile);
    step<true>(tiles_ - 1);
    store();
    weigher_.finish();
  }

 private:
  static constexpr int kWarps = kThreads / kWarp, kSizeK = 16;
  using Panel = PanelOf<kSweepTile>;
  struct Shared {
    Panel owned[kPanels], swept[kStages][kPanels];
    float terms[kStages][Weigher::kTerms][kSweepTile];
    Barrier owned_filled;
    RingBarriers<kStages> ring;
  };
  static_assert(sizeof(Shared) + alignof(Shared) <= kSharedBytes);

  int group() const { return warp_ / (kWarps / kGroups); }
  void await_turn() const { sync_threads<kThreads>(1 + group()); }
  void pass_turn() const { arrive_at<kThreads>(2 - group()); }

  static void fetch_panels(const TensorMap& matrix, int tile, Panel (&to)[kPanels], Barrier& done) {
#pragma unroll
    for (int i = 0; i < kPanels; ++i)
      matrix.fetch(shared_address(to + i), tile * kSweepTile, i * kPanelColumns, done);
  }

  void fetch(int tile) {
    const int stage = tile % kStages;
    Barrier& filled = shared_.ring.filled(tile);
    filled.arrive_and_expect(sizeof(shared_.swept[0]) + sizeof(shared_.terms[0]));
    fetch_panels(arguments_.swept, first_tile_ + tile, shared_.swept[stage], filled);
#pragma unroll
    for (int i = 0; i < Weigher::kTerms; ++i) {
      fetch_bytes(shared_address(shared_.terms[stage][i]),
                  arguments_.terms + (i * arguments_.tiles + first_tile_ + tile) * kSweepTile,
                  sizeof(shared_.terms[0][0]), filled);
    }
  }

  void start() {
    shared_.owned_filled.start(1);
    shared_.ring.start(1, kWarps);
    shared_.owned_filled.arrive_and_expect(sizeof(shared_.owned));
    fetch_panels(arguments_.owned, blockIdx.x, shared_.owned, shared_.owned_filled);
    for (int tile = 0; tile < min(kStages, tiles_); ++tile) fetch(tile);
  }

  void score(int tile) {
    const uint64 owned = describe_panels(shared_address(shared_.owned) +
                                         group() * sizeof(Panel) / kGroups),
                 swept = describe_panels(shared_address(shared_.swept[tile % kStages]));
#pragma unroll
    for (int k = 0; k < kPanels * kPanelColumns; k += kSizeK) {
      const int bytes = k / kPanelColumns * sizeof(Panel) + k % kPanelColumns * sizeof(T);
      logits_.template multiply<false>(owned + bytes / 16, swept + bytes / 16, k > 0);
    }
    logits_.end();
  }

  template <bool kLast>
  void step(int tile) {
    const int stage = tile % kStages;
    auto& logits = logits_.values;
    weigher_.weigh(logits, shared_.terms[stage], sums_);
    unsigned weights[kSweepTile / kSizeK][4];
#pragma unroll
    for (int i = 0; i < LogitShare::kCount; i += 2)
      weights[i / 8][i % 8 / 2] = pack_pair<T>(logits[i], logits[i + 1]);

#pragma unroll
    for (int k = 0; k < kSweepTile / kSizeK; ++k) pin(weights[k]);
#pragma unroll
    for (int i = 0; i < kPanels; ++i) pin(sums_[i]);
    if constexpr (!kLast) shared_.ring.wait_until_filled(tile + 1);
    await_turn();
    logits_.begin();
    const uint64 swept = describe_panels(shared_address(shared_.swept[stage]), sizeof(Panel));
#pragma unroll
    for (int k = 0; k < kSweepTile; k += kSizeK) {
#pragma unroll
      for (int i = 0; i < kPanels; ++i) {
        add_weighted_rows<T>(sums_[i], weights[k / kSizeK],
                             swept + (i * sizeof(Panel) + k * kPanelRowBytes) / 16);
      }
    }
    logits_.end();
    if constexpr (!kLast) score(tile + 1);
    if (!kLast || group() == 0) pass_turn();
    if constexpr (!kLast) {
      logits_.template wait<1>();
      refill(tile);
    }
    logits_.template wait<0>();
#pragma unroll
    for (int i = 0; i < kPanels; ++i) pin(sums_[i]);
  }

  /// A warp of the later group fetches, as a ninth warp would cost all a third of their registers.
  void refill(int tile) {
    shared_.ring.emptied(tile).arrive_as_warp();
    if (warp_ + 1 < kWarps || tile + kStages >= tiles_) return;
    shared_.ring.wait_until_free(tile + kStages);
    if (is_elected()) fetch(tile + kStages);
  }

  void store() const {
    constexpr int kWidth = kPanels * kPanelColumns;
#pragma unroll
    for (int i = 0; i < kWidth / 2; i += 2) {
      const int row = row_ + 8 * LogitShare::row(i);
      if (row >= arguments_.owned_rows) continue;
      const float* pair = sums_[i / (kPanelColumns / 2)] + i % (kPanelColumns / 2);
      *reinterpret_cast<Pack<float, 2>*>(arguments_.sums +
                                         (blockIdx.y * arguments_.owned_rows + row) * kWidth +
                                         LogitShare::column(i)) = {pair[0], pair[1]};
    }
  }

  const SweepArguments& arguments_;
  Shared& shared_;
  int warp_, row_, first_tile_, tiles_;
  Weigher weigher_;
  GroupSums<T> logits_;
  float sums_[kPanels][kPanelColumns / 2] = {};
};

template <class Sweep>
__global__ void __launch_bounds__(Sweep::kThreads, 1)
    logit_sweep(const __grid_constant__ typename Sweep::Arguments arguments) {
  wait_for_earlier_kernels();
  Sweep(arguments).run();
}
