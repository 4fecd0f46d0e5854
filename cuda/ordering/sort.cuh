#pragma once

#include "sort_keys.cuh"

// Stable sorts of rows. A warp or a block takes a row that fits its registers. Longer rows are
// sorted a digit at a time, from the lowest: one launch counts all the digits, and then one for
// each digit moves the elements (Onesweep: Adinets and Merrill, 2022).

/// A team of kTeam threads, within a warp, takes each row.
template <class Element, int kThreads, int kTeam, int kItems>
__global__ void __launch_bounds__(kThreads)
    sort_in_warps(const __grid_constant__ SortedRows<Element> all) {
  wait_for_earlier_kernels();
  using Key = typename SortedRows<Element>::Key;
  using Sorter = cub::WarpMergeSort<Key, kItems, kTeam, int>;
  __shared__ typename Sorter::TempStorage storage[kThreads / kTeam];
  const int64 row = (static_cast<int64>(blockIdx.x) * kThreads + threadIdx.x) / kTeam;
  if (row >= all.rows) return;
  const int start = threadIdx.x % kTeam * kItems;
  Key keys[kItems];
  int places[kItems];
#pragma unroll
  for (int i = 0; i < kItems; ++i) places[i] = start + i, keys[i] = all.key_at(row, start + i);
  Sorter(storage[threadIdx.x / kTeam]).StableSort(keys, places, [](Key a, Key b) { return a < b; });
#pragma unroll
  for (int i = 0; i < kItems; ++i) all.store(row, start + i, places[i]);
}

template <class Element, int kThreads, int kItems>
__global__ void __launch_bounds__(kThreads)
    sort_in_blocks(const __grid_constant__ SortedRows<Element> all) {
  wait_for_earlier_kernels();
  using Key = typename SortedRows<Element>::Key;
  using Sorter = cub::BlockRadixSort<Key, kThreads, kItems, int>;
  __shared__ typename Sorter::TempStorage storage;
  Key keys[kItems];
  int places[kItems];
#pragma unroll
  for (int i = 0; i < kItems; ++i) {
    places[i] = threadIdx.x * kItems + i;
    keys[i] = all.key_at(blockIdx.x, places[i]);
  }
  Sorter(storage).SortBlockedToStriped(keys, places, 0, all.kBits);
#pragma unroll
  for (int i = 0; i < kItems; ++i) all.store(blockIdx.x, i * kThreads + threadIdx.x, places[i]);
}

/// A block has a thread for each value of a digit.
constexpr int kDigitBits = 8, kDigits = 1 << kDigitBits;

/// `Position` is unsigned, and holds a place in a row with two bits to spare. Tiles have kItems
/// elements for each thread.
template <class Element, class PositionType, int kItemCount>
struct RadixPass {
  using Word = typename SortedRows<Element>::Word;
  using Position = PositionType;
  static constexpr int kItems = kItemCount, kTile = kItems * kDigits,
                       kMostPasses = sizeof(Word) * 8 / kDigitBits;

  SortedRows<Element> all;
  int64 tiles, passes, pass;
  /// From zero: [rows, passes, digits], and for this pass [rows, tiles, digits].
  Position *counts, *progress;
  unsigned* tickets;
  /// Two buffers of each, which the passes that move a row write in turn.
  Word* words[2];
  Position* places[2];

  __device__ int in_tile(int64 tile) const { return min(all.length - tile * kTile, int64{kTile}); }
  __device__ unsigned digit_of(Word word, int number) const {
    return all.key_of(word) >> number * kDigitBits & kDigits - 1;
  }
  /// CUB ranks a warp's elements in this order.
  __device__ static int item(int i) {
    return (threadIdx.x / kWarp * kItems + i) * kWarp + threadIdx.x % kWarp;
  }
  template <class T>
  __device__ void load(T (&items)[kItems], const T* from, int64 row, int64 tile) const {
    from += row * all.length + tile * kTile;
#pragma unroll
    for (int i = 0; i < kItems; ++i) items[i] = from[min(item(i), in_tile(tile) - 1)];
  }

  /// A bit for each pass that has to move this row. A digit that all its keys share, as the high
  /// ones of small integers do, moves nothing; but some pass has to store the results.
  __device__ unsigned moving_passes(int64 row) const {
    const Word any = all.source[row * all.length];
    unsigned moving = 0;
#pragma unroll
    for (int number = 0; number < kMostPasses; ++number) {
      if (number < passes &&
          counts[(row * passes + number) * kDigits + digit_of(any, number)] != all.length)
        moving |= 1U << number;
    }
    return max(moving, 1U);
  }

  /// Where in the row this tile's elements of this thread's digit go, of which it has `own`. Each
  /// tile publishes its count and then where its elements end, and looks back until it finds an
  /// end.
  __device__ Position start_of_digit(int64 row, int64 tile, Position own) const {
    constexpr Position kIsCount = Position{1} << (8 * sizeof(Position) - 2), kIsEnd = 2 * kIsCount;
    volatile Position* entry = progress + (row * tiles + tile) * kDigits + threadIdx.x;
    Position start = 0;
    if (tile == 0) {
      using Scan = cub::BlockScan<Position, kDigits, cub::BLOCK_SCAN_WARP_SCANS>;
      __shared__ typename Scan::TempStorage storage;
      Scan(storage).ExclusiveSum(counts[(row * passes + pass) * kDigits + threadIdx.x], start);
    } else {
      *entry = own | kIsCount;
      const volatile Position* earlier = entry - kDigits;
      for (Position seen = 0; seen < kIsEnd; earlier -= seen != 0 ? kDigits : 0) {
        seen = *earlier;
        start += seen & kIsCount - 1;
      }
    }
    *entry = (start + own) | kIsEnd;
    return start;
  }
};

/// Of all passes at once. Along y, blocks share a row.
template <class Pass>
__global__ void __launch_bounds__(kDigits) count_digits(const __grid_constant__ Pass pass) {
  wait_for_earlier_kernels();
  __shared__ unsigned counts[Pass::kMostPasses][kDigits];
  for (auto& of_pass : counts) of_pass[threadIdx.x] = 0;
  __syncthreads();
  for (int64 tile = blockIdx.y; tile < pass.tiles; tile += gridDim.y) {
    typename Pass::Word words[Pass::kItems];
    pass.load(words, pass.all.source, blockIdx.x, tile);
#pragma unroll
    for (int i = 0; i < Pass::kItems; ++i) {
      if (pass.item(i) >= pass.in_tile(tile)) continue;
#pragma unroll
      for (int number = 0; number < Pass::kMostPasses; ++number)
        atomicAdd(&counts[number][pass.digit_of(words[i], number)], 1);
    }
  }
  __syncthreads();
  for (int number = 0; number < pass.passes; ++number) {
    const typename Pass::Position count = counts[number][threadIdx.x];
    if (count > 0)
      atomicAdd(pass.counts + (blockIdx.x * pass.passes + number) * kDigits + threadIdx.x, count);
  }
}

struct WholeKey {
  __device__ unsigned Digit(unsigned digit) const { return digit; }
};

/// The tile is put in order in shared memory first, so that it leaves in runs.
template <class Pass>
__global__ void __launch_bounds__(kDigits, 3) move_by_digit(const __grid_constant__ Pass pass) {
  wait_for_earlier_kernels();
  using Word = typename Pass::Word;
  using Position = typename Pass::Position;
  using Ranker = cub::BlockRadixRankMatch<kDigits, kDigitBits, false>;
  constexpr int kItems = Pass::kItems;
  __shared__ union {
    typename Ranker::TempStorage ranker;
    Word words[Pass::kTile];
    Position places[Pass::kTile];
  } shared;
  /// From a rank within the tile to one within the row.
  __shared__ Position to_row[kDigits];
  __shared__ int first_ranks[kDigits + 1];
  // Tiles are dealt out in the order in which blocks start, so none waits for one that has not.
  __shared__ unsigned ticket, moving;
  if (threadIdx.x == 0) ticket = atomicInc(pass.tickets, gridDim.x - 1);
  // Most long sorts have one row, which is known without waiting for the ticket.
  if (threadIdx.x == (pass.all.rows == 1 ? kWarp : 0))
    moving =
        pass.moving_passes(pass.all.rows == 1 ? 0 : ticket / static_cast<unsigned>(pass.tiles));
  __syncthreads();
  const int64 row = ticket / static_cast<unsigned>(pass.tiles), tile = ticket - row * pass.tiles,
              start = row * pass.all.length;
  const int count = pass.in_tile(tile);
  if ((moving >> pass.pass & 1) == 0) return;
  const int turn = __popc(moving & (1U << pass.pass) - 1);
  const bool is_last = moving >> pass.pass == 1;

  Word words[kItems];
  unsigned digits[kItems];
  pass.load(words, turn == 0 ? pass.all.source : pass.words[(turn - 1) % 2], row, tile);
#pragma unroll
  for (int i = 0; i < kItems; ++i)
    digits[i] = pass.item(i) < count ? pass.digit_of(words[i], pass.pass) : kDigits - 1;
  int ranks[kItems], first_rank[1];
  Ranker(shared.ranker).RankKeys(digits, ranks, WholeKey(), first_rank);
  first_ranks[threadIdx.x] = first_rank[0];
  if (threadIdx.x == 0) first_ranks[kDigits] = count;
  __syncthreads();
#pragma unroll
  for (int i = 0; i < kItems; ++i) shared.words[ranks[i]] = words[i];

  Position places[kItems], targets[kItems];
#pragma unroll
  for (int i = 0; i < kItems; ++i) places[i] = tile * Pass::kTile + pass.item(i);
  if (turn > 0) pass.load(places, pass.places[(turn - 1) % 2], row, tile);
  to_row[threadIdx.x] =
      pass.start_of_digit(row, tile, first_ranks[threadIdx.x + 1] - first_rank[0]) - first_rank[0];
  __syncthreads();
#pragma unroll
  for (int i = 0; i < kItems; ++i) {
    const int rank = i * kDigits + threadIdx.x;
    const Word word = shared.words[rank];
    targets[i] = to_row[pass.digit_of(word, pass.pass)] + rank;
    if (rank >= count) continue;
    if (is_last) {
      pass.all.store_value(row, targets[i], word);
    } else {
      pass.words[turn % 2][start + targets[i]] = word;
    }
  }
  __syncthreads();
#pragma unroll
  for (int i = 0; i < kItems; ++i) shared.places[ranks[i]] = places[i];
  __syncthreads();
#pragma unroll
  for (int i = 0; i < kItems; ++i) {
    const int rank = i * kDigits + threadIdx.x;
    if (rank >= count) continue;
    if (is_last) {
      pass.all.store_position(row, targets[i], shared.places[rank]);
    } else {
      pass.places[turn % 2][start + targets[i]] = shared.places[rank];
    }
  }
}
