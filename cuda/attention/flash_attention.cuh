#pragma once

#include "attention_arguments.cuh"
#include "hopper.cuh"

// Attention on Hopper for heads of up to 64 features, by the online softmax of FlashAttention (Dao
// and others, 2022). TMA pads heads and sequences with zeros, so every GEMM is of whole squares.

/// What is fixed when a kernel is compiled. A mask is the same for all queries.
template <class Element, class MaskElement, bool kIsCausal, bool kHasDropout>
struct FlashForm {
  using T = Element;
  using Mask = MaskElement;
  static constexpr bool kMasked = !kSame<Mask, NoMask>, kCausal = kIsCausal, kDrops = kHasDropout;
};

constexpr int kSide = 64;
using Square = PanelOf<kSide>;
/// A thread's share of a square. Entry i is in row `row_in_square(i)`, column
/// `column_in_square(i)`.
using SquareSums = float[kSide / 2];
/// That share in 16 bits, as the left side of four GEMMs.
using RoundedSquare = unsigned[kSide / 16][4];

inline int row_in_square(int i) {
  return threadIdx.x % kWarpGroup / kWarp * 16 + threadIdx.x % kWarp / 4 + i / 2 % 2 * 8;
}
inline int column_in_square(int i) { return i / 4 * 8 + threadIdx.x % 4 * 2 + i % 2; }
inline int squares_along(int64 length) { return (static_cast<int>(length) + kSide - 1) / kSide; }

template <class T>
void round_square(RoundedSquare& rounded, const SquareSums& sums) {
#pragma unroll
  for (int i = 0; i < kSide / 4; ++i)
    rounded[i / 4][i % 4] = pack_pair<T>(sums[2 * i], sums[2 * i + 1]);
}

/// A warp stores its 16 rows in a panel, from `first_row` on, which is a multiple of 8.
inline void store_rows(unsigned first_row, const RoundedSquare& rounded) {
  const int lane = threadIdx.x % kWarp;
#pragma unroll
  for (int i = 0; i < kSide / 16; ++i)
    store_matrices(first_row + panel_offset(lane % 16, 2 * i + lane / 16), rounded[i]);
}

/// Starts sums = a b', as a bracket of its own.
template <class T>
void start_comparing(SquareSums& sums, const Square& a, const Square& b) {
  const uint64 left = describe_panels(shared_address(&a)),
               right = describe_panels(shared_address(&b));
  begin_gemms();
#pragma unroll
  for (int k = 0; k < kSide / 16; ++k) {
    multiply_panels<T, false, false>(sums, left + k * kPanelStep<false>,
                                     right + k * kPanelStep<false>, k > 0);
  }
  end_gemms();
}

/// Starts sums += weights rows, likewise.
template <class T>
void start_mixing(SquareSums& sums, RoundedSquare& weights, const Square& rows) {
  const uint64 right = describe_panels(shared_address(&rows));
  pin(sums);
#pragma unroll
  for (auto& part : weights) pin(part);
  begin_gemms();
#pragma unroll
  for (int k = 0; k < kSide / 16; ++k)
    add_weighted_rows<T>(sums, weights[k], right + k * kPanelStep<true>);
  end_gemms();
}

/// One head of one sequence.
struct FlashHead {
  FlashHead(const AttentionArguments& a, int number, int features)
      : number(number),
        sequence(number / static_cast<int>(a.heads)),
        head(number % static_cast<int>(a.heads)),
        features(features) {}

  template <class T>
  T* row(const Strided& x, int token) const {
    return static_cast<T*>(x.data) + sequence * x.batch + head * x.head + token * x.place;
  }
  void fetch(Square& to, const TensorMap& x, int token, Barrier& done) const {
    x.fetch(shared_address(&to), sequence, head, token, done);
  }
  /// Minus infinity beyond the last key.
  template <class F>
  float added(const AttentionArguments& a, int key) const {
    return key < a.keys ? added_to_score<typename F::Mask>(a, sequence, head, 0, key)
                        : lowest<float>();
  }

  /// A warp group stores a square as the tokens from `first` on, of which there are `count` in all.
  /// Each warp goes through 16 rows of a panel, to write whole lines of memory.
  template <class T>
  void deliver(const SquareSums& sums, unsigned char* own_rows, const Strided& x, int first,
               int count) const {
    RoundedSquare rounded;
    round_square<T>(rounded, sums);
    __syncwarp();  // Other lanes may still be reading.
    store_rows(shared_address(own_rows), rounded);
    __syncwarp();
    const int lane = threadIdx.x % kWarp, chunk = lane % 8;
    first += threadIdx.x % kWarpGroup / kWarp * 16 + lane / 8;
    T* const top = row<T>(x, first) + 8 * chunk;
#pragma unroll
    for (int down = 0; down < 16; down += 4) {
      if (first + down < count && 8 * chunk < features) {
        *reinterpret_cast<uint4*>(top + down * x.place) =
            *reinterpret_cast<const uint4*>(own_rows + panel_offset(lane / 8 + down, chunk));
      }
    }
  }

  int number, sequence, head, features;
};

struct FlashArguments {
  TensorMap query, key, value;
  int64 features;
  AttentionArguments attention;
};

/// A block is one warp group, and takes 64 queries through the keys. Several share a
/// multiprocessor, so one's softmax runs beside another's GEMMs.
template <class F, int kSharedBytes>
__global__ void __launch_bounds__(kWarpGroup, 4)
    flash_attention(const __grid_constant__ FlashArguments arguments) {
  wait_for_earlier_kernels();
  using T = typename F::T;
  constexpr int kTiles = 5;
  struct Shared {
    /// Keys and values alternate in `tiles`.
    Square query, tiles[kTiles];
    float2 added[2][kSide / 2];
    Barrier query_filled, filled[kTiles];
  };
  static_assert(sizeof(Shared) + alignof(Shared) <= kSharedBytes);
  Shared& shared = aligned_shared_memory<Shared>();
  const AttentionArguments& a = arguments.attention;
  const int blocks = squares_along(a.queries), queries = a.queries, keys = a.keys;
  // Under a causal mask the last queries have the most work, so they start first, in as many heads
  // together as the cache can hold.
  constexpr int kTogether = F::kCausal ? 32 : 1;
  const int first_head = blockIdx.x / (kTogether * blocks) * kTogether,
            together = min(kTogether, static_cast<int>(a.sequences * a.heads) - first_head),
            within = blockIdx.x - first_head * blocks;
  const FlashHead head(a, first_head + within % together, arguments.features);
  const int first = (blocks - 1 - within / together) * kSide;
  const int steps = squares_along(F::kCausal ? min(keys, first + kSide) : keys);
  const auto fetch = [&](int tile) {
    if (tile >= 2 * steps) return;
    Barrier& filled = shared.filled[tile % kTiles];
    filled.arrive_and_expect(sizeof(Square));
    head.fetch(shared.tiles[tile % kTiles], tile % 2 == 0 ? arguments.key : arguments.value,
               tile / 2 * kSide, filled);
  };
  const auto arrived = [&](int tile) -> const Square& {
    shared.filled[tile % kTiles].wait(tile / kTiles);
    return shared.tiles[tile % kTiles];
  };
  if (threadIdx.x == 0) {
    shared.query_filled.start(1);
    for (Barrier& filled : shared.filled) filled.start(1);
  }
  __syncthreads();
  const bool is_first_warp = warp_of_block() == 0;
  if (is_first_warp && is_elected()) {
    shared.query_filled.arrive_and_expect(sizeof(Square));
    head.fetch(shared.query, arguments.query, first, shared.query_filled);
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) fetch(tile);
  }
  __syncwarp();

  // Without a mask, scores are scaled only as they go into the exponential.
  const float scale = a.scale, unit = F::kMasked ? kLog2e : scale * kLog2e;
  const auto added_in = [&](int step) {
    return F::kMasked ? head.added<F>(a, step * kSide + threadIdx.x % kSide) : 0;
  };
  float added = added_in(0);
  // Two neighbouring lanes have the same groups of four keys. Each draws for one of their rows.
  const Dropout dropout(a, F::kDrops);
  const uint64 noise_row =
      dropout.row(head.number, first + row_in_square(threadIdx.x % 2 * 2)) + threadIdx.x % 4 / 2;
  SquareSums scores, mixed = {};
  RoundedSquare weights = {};
  float peak[2] = {lowest<float>(), lowest<float>()}, total[2] = {};
  pin(mixed);
  shared.query_filled.wait(0);
#pragma unroll 1
  for (int step = 0; step < steps; ++step) {
    const int from = step * kSide;
    start_comparing<T>(scores, shared.query, arrived(2 * step));
    unsigned kept[2] = {};
    if constexpr (F::kDrops) {
      unsigned own = 0;
#pragma unroll
      for (int i = 0; i < kSide / 8; ++i)
        own |= dropout.kept(noise_row + from / 4 + 2 * i) << 4 * i;
      const unsigned other = __shfl_xor_sync(~0U, own, 1);
      kept[0] = threadIdx.x % 2 == 0 ? own : other >> 2;
      kept[1] = threadIdx.x % 2 == 0 ? other : own >> 2;
    }
    if (F::kMasked && threadIdx.x < kSide)
      reinterpret_cast<float*>(shared.added[step % 2])[threadIdx.x] = added;
    added = added_in(step + 1);
    wait_for_gemms<0>(scores, mixed, weights[0], weights[1], weights[2], weights[3]);
    __syncthreads();
    if (is_first_warp && is_elected()) {
      if (step > 0) fetch(2 * step - 1 + kTiles);
      fetch(2 * step + kTiles);
    }
    __syncwarp();

    if constexpr (F::kMasked) {
#pragma unroll
      for (int i = 0; i < kSide / 2; ++i) {
        const float2 pair = shared.added[step % 2][column_in_square(i) / 2];
        scores[i] = fmaf(scores[i], scale, i % 2 == 0 ? pair.x : pair.y);
      }
    }
    if ((!F::kMasked && from + kSide > keys) || (F::kCausal && from == first)) {
#pragma unroll
      for (int i = 0; i < kSide / 2; ++i) {
        const int seen = F::kCausal ? min(keys, first + row_in_square(i) + 1) : keys;
        if (column_in_square(i) >= seen - from) scores[i] = lowest<float>();
      }
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const auto entry = [&](int n) { return n / 2 * 4 + 2 * half + n % 2; };
      float higher = peak[half];
#pragma unroll
      for (int n = 0; n < kSide / 4; ++n) higher = fmaxf(higher, scores[entry(n)]);
      higher = across_lanes<kRowLanes>(higher, fmaxf);
      const float shift = higher == lowest<float>() ? 0 : higher,
                  shrink = fast_exp2((peak[half] - shift) * unit);
      peak[half] = higher;
      total[half] *= shrink;
#pragma unroll
      for (int n = 0; n < kSide / 4; ++n) {
        float& x = scores[entry(n)];
        x = fast_exp2(F::kMasked ? (x - shift) * unit : fmaf(x, unit, -shift * unit));
        total[half] += x;
        if (F::kDrops && (kept[half] & 1U << (n / 2 * 4 + n % 2)) == 0) x = 0;
        mixed[entry(n)] *= shrink;
      }
    }
    round_square<T>(weights, scores);
    start_mixing<T>(mixed, weights, arrived(2 * step + 1));
  }
  wait_for_gemms<0>(mixed, weights[0], weights[1], weights[2], weights[3]);

#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const float sum = sum_across_lanes<kRowLanes>(total[half]);
    const float factor = sum == 0 ? 0 : __fdividef(a.boost, sum);
#pragma unroll
    for (int n = 0; n < kSide / 4; ++n) mixed[n / 2 * 4 + 2 * half + n % 2] *= factor;
    // Infinity makes all the weights of a query that sees no key zero in the backward pass.
    if (const int row = first + row_in_square(2 * half); row < queries && threadIdx.x % 4 == 0) {
      a.log_sums[head.number * a.queries + row] =
          sum == 0 ? highest<float>() : fmaf(peak[half], F::kMasked ? 1 : scale, __logf(sum));
    }
  }
  head.deliver<T>(mixed, shared.query.bytes + threadIdx.x / kWarp * 16 * kPanelRowBytes, a.output,
                  first, queries);
}
