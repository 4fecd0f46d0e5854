#pragma once

#include "attention_arguments.cuh"
#include "attention_tiles.cuh"

// Attention over sequences so short that a block holds a whole head in shared memory. Each pass is
// then one launch, reads its inputs once, and adds nothing up across blocks.

/// What is fixed when a kernel is compiled. A block has a warp for every 16 of `kLongest` tokens.
template <class Element, class MaskElement, int kFeatureCount, int kPlaces, bool kMaskVaries,
          bool kIsCausal, bool kHasDropout>
struct Form {
  using T = Element;
  using Mask = MaskElement;
  using Head = Tile<T, kFeatureCount>;
  static constexpr int kFeatures = kFeatureCount, kLongest = kPlaces, kThreads = 2 * kPlaces;
  static constexpr bool kMasksEachQuery = kMaskVaries, kCausal = kIsCausal, kDrops = kHasDropout;
};

/// A block's head of one sequence, and which of its weights count.
template <class F>
class Problem {
  using T = typename F::T;

 public:
  struct Shared {
    /// Added to the scores of each key.
    float added[F::kLongest];
    /// A bit for each weight that dropout keeps: a word for 32 keys and one query.
    unsigned kept[F::kLongest / 32][F::kLongest];
  };

  __device__ Problem(const AttentionArguments& a, Shared& shared)
      : queries(a.queries),
        keys(a.keys),
        a_(a),
        shared_(shared),
        sequence_(blockIdx.x / static_cast<unsigned>(a.heads)),
        head_(blockIdx.x % static_cast<unsigned>(a.heads)) {
    if (a.starts == nullptr) return;
    const int tokens = a.tokens;
    start_ = min(max(a.starts[sequence_], 0), tokens);
    const int end = is_rest() ? tokens : min(max(a.starts[sequence_ + 1], start_), tokens);
    queries = keys = is_rest() ? end - start_ : min(end - start_, queries);
  }

  /// Whether this block has the tokens that follow all packed sequences.
  __device__ bool is_rest() const { return sequence_ == a_.sequences; }

  __device__ Rows<T> rows(const Strided& x, int count) const {
    const int64 first = a_.starts != nullptr ? start_ * x.place : sequence_ * x.batch;
    return {static_cast<T*>(x.data) + first + head_ * x.head, x.place, count};
  }
  __device__ float* log_sums() const { return a_.log_sums + blockIdx.x * a_.queries; }

  __device__ void clear(const Strided& x) const {
    const Rows<T> rest = rows(x, queries);
    constexpr int kPieces = F::kFeatures / 8;
    for (int64 i = threadIdx.x; i < int64{queries} * kPieces; i += F::kThreads)
      reinterpret_cast<uint4*>(rest.data + i / kPieces * rest.stride)[i % kPieces] = {};
  }

  /// Loads tiles, of which each gets a call of `fetch(i)`, and fills the shared part. Drawing noise
  /// between the fetches keeps the arithmetic units busy while memory is.
  template <int kTiles, class Fetch>
  __device__ void prepare(Fetch fetch) const {
    const int key = threadIdx.x;
    const float added = key >= keys ? lowest<float>() : F::kMasksEachQuery ? 0 : mask(0, key);
    const Dropout dropout(a_, F::kDrops);
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) {
      fetch(tile);
      if constexpr (F::kDrops) draw_noise(dropout, tile, kTiles);
    }
    if (key < F::kLongest) shared_.added[key] = added;
    wait_for_copies();
    __syncthreads();
  }

  /// `added` is the shared number for `key`.
  __device__ float score(float gemm, float scale, float added, int query, int key) const {
    if (F::kMasksEachQuery && query < queries && key < keys) added = mask(query, key);
    return F::kCausal && key > query ? lowest<float>() : fmaf(gemm, scale, added);
  }

  int queries, keys;

 private:
  /// One of `parts` shares of the bits that dropout keeps.
  __device__ void draw_noise(const Dropout& dropout, int part, int parts) const {
    // Neighbouring threads take neighbouring queries, so that short sequences cost fewer warps.
    const unsigned query = threadIdx.x % F::kLongest;
    if (query >= queries) return;
    const uint64 row = dropout.row(blockIdx.x, query);
#pragma unroll 1
    for (int byte = 2 * part + threadIdx.x / F::kLongest; byte * 8 < keys; byte += 2 * parts) {
      reinterpret_cast<unsigned char*>(&shared_.kept[byte / 4][query])[byte % 4] =
          dropout.kept(row + 2 * byte) | dropout.kept(row + 2 * byte + 1) << 4;
    }
  }

  __device__ float mask(int query, int key) const {
    return added_to_score<typename F::Mask>(a_, sequence_, head_, query, key);
  }

  const AttentionArguments& a_;
  Shared& shared_;
  int sequence_, head_, start_ = 0;
};

/// Each warp takes 16 queries through the keys, 32 at a time, rescaling as their peaks rise.
template <class F>
__global__ void __launch_bounds__(F::kThreads, (F::kFeatures <= 64 ? 768 : 256) / F::kThreads)
    short_attention(const __grid_constant__ AttentionArguments a) {
  wait_for_earlier_kernels();
  using T = typename F::T;
  using Head = typename F::Head;
  extern __shared__ uint4 tiles[];
  __shared__ typename Problem<F>::Shared shared;
  const Problem<F> problem(a, shared);
  if (problem.is_rest()) return problem.clear(a.output);

  const Head query{reinterpret_cast<T*>(tiles)}, key{query.at(F::kLongest, 0)},
      value{key.at(F::kLongest, 0)};
  problem.template prepare<3>([&](int tile) {
    if (tile == 0) query.fetch(problem.rows(a.query, problem.queries));
    if (tile == 1) key.fetch(problem.rows(a.key, problem.keys));
    if (tile == 2) value.fetch(problem.rows(a.value, problem.keys));
  });

  const int first = threadIdx.x / kWarp * 16;
  if (first >= problem.queries) return;
  const float scale = a.scale;
  Sums<Head::kWidth> mixed = {};
  float peak[2] = {lowest<float>(), lowest<float>()}, total[2] = {};
#pragma unroll 1
  for (int from = 0; from < (F::kCausal ? min(problem.keys, first + 16) : problem.keys);
       from += 32) {
    unsigned own[Head::kSteps][4];
    query.load(own, first);
    Sums<32> weights = {};
    key.compare(weights, own, from);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int row = first + row_of(2 * half);
      float higher = peak[half];
#pragma unroll
      for (int n = 0; n < 8; ++n) {
        const int column = from + column_of(n / 2, n);
        float& x = weights[n / 2][2 * half + n % 2];
        x = problem.score(x, scale, shared.added[column], row, column);
        higher = fmaxf(higher, x);
      }
      higher = across_lanes<kRowLanes>(higher, fmaxf);
      const float shift = higher == lowest<float>() ? 0 : higher,
                  shrink = fast_exp(peak[half] - shift);
      peak[half] = higher;
      total[half] *= shrink;
#pragma unroll
      for (int n = 0; n < Head::kWidth / 4; ++n) mixed[n / 2][2 * half + n % 2] *= shrink;
      const unsigned kept = F::kDrops ? shared.kept[from / 32][row] >> column_of(0, 0) : ~0U;
#pragma unroll
      for (int n = 0; n < 8; ++n) {
        float& x = weights[n / 2][2 * half + n % 2];
        x = fast_exp(x - shift);
        total[half] += x;
        if ((kept & 1U << (n / 2 * 8 + n % 2)) == 0) x = 0;
      }
    }
#pragma unroll
    for (int step = 0; step < 2; ++step) {
      unsigned rounded[4];
      round_to_operand<T>(rounded, weights[2 * step], weights[2 * step + 1]);
      value.mix(mixed, rounded, from + 16 * step);
    }
  }

#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const float sum = sum_across_lanes<kRowLanes>(total[half]);
    const float factor = sum == 0 ? 0 : __fdividef(a.boost, sum);
#pragma unroll
    for (int n = 0; n < Head::kWidth / 4; ++n) mixed[n / 2][2 * half + n % 2] *= factor;
    // Infinity makes all the weights of a query that sees no key zero in the backward pass.
    if (const int row = first + row_of(2 * half); row < problem.queries && threadIdx.x % 4 == 0)
      problem.log_sums()[row] = sum == 0 ? highest<float>() : peak[half] + __logf(sum);
  }
  query.deliver(mixed, first, problem.rows(a.output, problem.queries));
}
