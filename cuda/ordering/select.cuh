#pragma once

#include "sort_keys.cuh"

// Radix selection, for a prim::Sort that keeps one rank or the first few. Each pass over a row
// settles a digit of the last key that is kept, from the highest. Two more stages count and collect
// the elements up to that key, in no order but that equal ones keep theirs. Along y, blocks share a
// row, and then each stage is a launch.

template <class Element>
struct SelectArguments {
  SortedRows<Element> all;
  /// How many neighbouring elements each warp takes, a multiple of kWarp.
  int64 span;
  int64 first_stage, end_stage;
  /// [rows, passes, digits], from zero. Only where blocks share a row.
  unsigned* histograms;
  /// For each warp of each row: how many keys are lower, and in the high half how many are equal.
  uint64* tallies;
};

template <class Element, int kThreads, int kDigitBits>
class Selector {
  using Rows = SortedRows<Element>;
  using Key = typename Rows::Key;
  static constexpr int kDigits = 1 << kDigitBits, kWarps = kThreads / kWarp;

 public:
  static constexpr int kPasses = (Rows::kBits + kDigitBits - 1) / kDigitBits;

  __device__ explicit Selector(const SelectArguments<Element>& arguments)
      : arguments_(arguments), all_(arguments.all), rank_(all_.first + all_.count - 1) {}

  __device__ unsigned* histogram(int pass) const {
    return arguments_.histograms + (row() * kPasses + pass) * kDigits;
  }

  /// Of the keys that start as the wanted one does. Returns this block's counts.
  __device__ const unsigned* count_digits(int pass) const {
    __shared__ unsigned counts[kDigits];
    for (int i = threadIdx.x; i < kDigits; i += kThreads) counts[i] = 0;
    __syncthreads();
    for_each_key([&](Key key, int64, bool exists) {
      if (exists && (key & settled_) == key_)
        atomicAdd(&counts[key >> shift(pass) & kDigits - 1], 1);
    });
    __syncthreads();
    for (int i = threadIdx.x; gridDim.y > 1 && i < kDigits; i += kThreads) {
      if (counts[i] > 0) atomicAdd(histogram(pass) + i, counts[i]);
    }
    return counts;
  }

  __device__ void settle_digit(int pass, const unsigned* counts) {
    constexpr int kEach = kDigits / kThreads;
    using Scan = cub::BlockScan<unsigned, kThreads, cub::BLOCK_SCAN_WARP_SCANS>;
    __shared__ typename Scan::TempStorage storage;
    __shared__ unsigned digit, skipped;
    unsigned own[kEach], before[kEach];
#pragma unroll
    for (int i = 0; i < kEach; ++i) own[i] = counts[threadIdx.x * kEach + i];
    Scan(storage).ExclusiveSum(own, before);
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      if (rank_ - before[i] < own[i]) digit = threadIdx.x * kEach + i, skipped = before[i];
    }
    __syncthreads();
    key_ |= Key{digit} << shift(pass);
    settled_ |= Key{kDigits - 1} << shift(pass);
    rank_ -= skipped;
  }

  __device__ void tally() const {
    uint64 own = 0;
    for_each_key([&](Key key, int64, bool exists) {
      if (exists && key <= key_) own += key < key_ ? 1 : uint64{1} << 32;
    });
    own = sum_across_lanes<kWarp>(own);
    if (lane() == 0) tallies()[warp()] = own;
    __syncthreads();
  }

  __device__ void collect() const {
    const int first_warp = blockIdx.y * kWarps;
    uint64 before = 0;
    for (int i = threadIdx.x; i < first_warp; i += kThreads) before += tallies()[i];
    before = across_block(before, [](uint64 a, uint64 b) { return a + b; });
    const int other = first_warp + lane();
    before += sum_across_lanes<kWarp>(other < warp() ? tallies()[other] : 0);

    const uint64 own = tallies()[warp()];
    unsigned lower = before, equal = before >> 32;
    const bool has_lower = all_.count > 1 && static_cast<unsigned>(own) > 0;
    if (!has_lower && (own >> 32 == 0 || equal > rank_)) return;
    const int64 first_equal = all_.first + all_.count - 1 - rank_;
    const unsigned earlier = (1U << lane()) - 1;
    for_each_key([&](Key key, int64 place, bool exists) {
      const unsigned lowers = __ballot_sync(~0U, exists && key < key_),
                     equals = __ballot_sync(~0U, exists && key == key_);
      if (exists && key <= key_) {
        all_.store(row(),
                   key < key_ ? lower + __popc(lowers & earlier)
                              : first_equal + equal + __popc(equals & earlier),
                   place);
      }
      lower += __popc(lowers), equal += __popc(equals);
    });
  }

 private:
  __device__ static int64 row() { return blockIdx.x; }
  __device__ static int lane() { return threadIdx.x % kWarp; }
  __device__ static int warp() { return blockIdx.y * kWarps + threadIdx.x / kWarp; }
  /// The last digit may overlap the one before.
  __device__ static int shift(int pass) { return max(Rows::kBits - (pass + 1) * kDigitBits, 0); }
  __device__ uint64* tallies() const { return arguments_.tallies + row() * gridDim.y * kWarps; }

  /// The whole warp calls use(key, place, exists) together.
  template <class Use>
  __device__ void for_each_key(Use use) const {
    constexpr int kTogether = 8;
    const int64 start = warp() * arguments_.span;
    const int count = max(min(all_.length - start, arguments_.span), int64{0});
    const auto* source = all_.source + row() * all_.length + start;
    for (int done = 0; done < count; done += kTogether * kWarp) {
      typename Rows::Word words[kTogether];
#pragma unroll
      for (int i = 0; i < kTogether; ++i)
        words[i] = source[min(done + i * kWarp + lane(), count - 1)];
#pragma unroll
      for (int i = 0; i < kTogether; ++i) {
        const int place = done + i * kWarp + lane();
        if (done + i * kWarp < count) use(all_.key_of(words[i]), start + place, place < count);
      }
    }
  }

  const SelectArguments<Element>& arguments_;
  const Rows& all_;
  /// The wanted key as far as it is known, and its rank among those that start likewise.
  Key key_ = 0, settled_ = 0;
  unsigned rank_;
};

template <class Element, int kThreads, int kDigitBits>
__global__ void __launch_bounds__(kThreads)
    select_ranks(const __grid_constant__ SelectArguments<Element> arguments) {
  wait_for_earlier_kernels();
  Selector<Element, kThreads, kDigitBits> selector(arguments);
  constexpr int kPasses = decltype(selector)::kPasses;
#pragma unroll 1
  for (int pass = 0; pass < kPasses; ++pass) {
    const bool is_counted = pass < arguments.first_stage;
    const unsigned* counts = is_counted ? selector.histogram(pass) : selector.count_digits(pass);
    if (pass + 1 == arguments.end_stage) return;
    selector.settle_digit(pass, counts);
  }
  if (arguments.first_stage <= kPasses) selector.tally();
  if (arguments.end_stage > kPasses + 1) selector.collect();
}
