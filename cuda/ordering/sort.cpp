#include "mezzo/cuda/ordering/sort.h"

#include <limits>

#include "mezzo/core/views.h"
#include "mezzo/cuda/jit/sizes.h"
#include "mezzo/cuda/primitives.h"

namespace mezzo::cuda {
namespace {

constexpr int64_t kLongestForWarps = 256, kLongestIn32Bits = std::numeric_limits<int32_t>::max();

int64_t bits_of(const prim::Sort& sort) { return 8 * size_of(sort.source.dtype()); }

/// The SortedRows of cuda/ordering/sort_keys.cuh.
Arguments sorted_rows(const prim::Sort& sort, const Tensor& origins) {
  return Arguments().add(sort.source.size(0), sort.source.size(1), sort.first, sort.values.size(1),
                         sort.descending, sort.source, origins, sort.values, sort.positions);
}

/// The kernel's template arguments are the element type and `sizes`.
template <class... Sizes>
void launch_sized(Launcher& gpu, const char* header, const char* kernel, DType dtype, Grid grid,
                  const Arguments& arguments, Sizes... sizes) {
  const auto source = [&] {
    return KernelSource{include(header),
                        concat(kernel, '<', source_type(dtype), concat(", ", sizes)..., '>')};
  };
  gpu.launch(KernelKey(kernel, dtype, sizes...), source, grid, arguments);
}

/// By the lowest `bits` of each key.
void sort_by_digits(Launcher& gpu, const prim::Sort& sort, const Tensor& origins, int64_t bits) {
  constexpr int64_t kDigitBits = 8, kDigits = 1 << kDigitBits, kItems = 16, kCountersEach = 4;
  const int64_t rows = sort.source.size(0), length = sort.source.size(1),
                tiles = ceil_div(length, kItems * kDigits), passes = ceil_div(bits, kDigitBits);
  const DType dtype = sort.source.dtype(), position = length >> 30 > 0 ? kInt64 : kInt32;
  const Tensor zeros =
      empty({passes * rows * (1 + tiles), kDigits}, position, sort.source.device());
  run(gpu, prim::Map{value_of(0), {zeros}});
  std::array<Tensor, 2> words, places;
  for (int64_t i = 0; i < std::min<int64_t>(passes - 1, 2); ++i) {
    words[i] = empty_like(sort.source);
    places[i] = empty_like(sort.source, position);
  }
  for (int64_t pass = 0; pass < passes; ++pass) {
    Arguments arguments = sorted_rows(sort, origins);
    arguments.add(tiles, passes, pass, zeros,
                  views::select(zeros, 0, rows * (passes + pass * tiles)), gpu.counters(), words[0],
                  words[1], places[0], places[1]);
    const auto launch = [&](const char* kernel, Grid grid) {
      const auto source = [&] {
        return KernelSource{include("sort.cuh"),
                            concat(kernel, "<RadixPass<", source_type(dtype), ", Unsigned<",
                                   size_of(position), ">, ", kItems, ">>")};
      };
      gpu.launch(KernelKey(kernel, dtype, position), source, grid, arguments);
    };
    if (pass == 0) {
      const int64_t sharers = ceil_div(kCountersEach * gpu.multiprocessors(), rows);
      launch("count_digits", {rows, kDigits, std::min(sharers, tiles)});
    }
    launch("move_by_digit", {rows * tiles, kDigits});
  }
}

void sort_whole_rows(Launcher& gpu, const prim::Sort& sort, const Tensor& origins = {}) {
  constexpr int64_t kBytesInBlock = 32 << 10, kFewestPlaces = 8, kLargeBlock = 4096;
  const DType dtype = sort.source.dtype();
  const int64_t rows = sort.source.size(0),
                places = power_of_two_from(std::max(sort.source.size(1), kFewestPlaces));
  if (places <= kLongestForWarps) {
    constexpr int kThreads = 128;
    const int64_t items = std::max<int64_t>(places / kWarp, 4), team = places / items;
    launch_sized(gpu, "sort.cuh", "sort_in_warps", dtype,
                 {ceil_div(rows * team, kThreads), kThreads}, sorted_rows(sort, origins), kThreads,
                 team, items);
  } else if (places * std::max<int64_t>(size_of(dtype), 4) <= kBytesInBlock) {
    const int64_t items = places < kLargeBlock ? 8 : 16;
    const auto threads = static_cast<int>(places / items);
    launch_sized(gpu, "sort.cuh", "sort_in_blocks", dtype, {rows, threads},
                 sorted_rows(sort, origins), threads, items);
  } else {
    sort_by_digits(gpu, sort, origins, bits_of(sort));
  }
}

/// Stores the elements that are kept, but not in order.
void select_ranks(Launcher& gpu, const prim::Sort& sort) {
  constexpr int64_t kShortRow = 2048, kLongRow = 8192, kLeastForBlock = 16384,
                    kLeastBlocksToShare = 4;
  const int64_t rows = sort.source.size(0), length = sort.source.size(1);
  const int threads = length > kLongRow    ? 1024
                      : length > kShortRow ? 256
                                           : 64,
            digit_bits = length > kLongRow ? 11 : 8;
  int64_t sharers = std::min(gpu.multiprocessors() * int64_t{2} / rows, length / kLeastForBlock);
  if (sharers < kLeastBlocksToShare) sharers = 1;
  const int64_t warps = sharers * threads / kWarp, passes = ceil_div(bits_of(sort), digit_bits);

  const Tensor tallies = empty({rows, warps}, kInt64, sort.source.device());
  Tensor histograms;
  if (sharers > 1) {
    histograms = empty({rows, passes, int64_t{1} << digit_bits}, kInt32, sort.source.device());
    run(gpu, prim::Map{value_of(0), {histograms}});
  }
  const int64_t stages = passes + 2, at_once = sharers > 1 ? 1 : stages;
  for (int64_t stage = 0; stage < stages; stage += at_once) {
    Arguments arguments = sorted_rows(sort, {});
    arguments.add(round_up(ceil_div(length, warps), kWarp), stage, stage + at_once, histograms,
                  tallies);
    launch_sized(gpu, "select.cuh", "select_ranks", sort.source.dtype(), {rows, threads, sharers},
                 arguments, threads, digit_bits);
  }
}

}  // namespace

void run(Launcher& gpu, const prim::Sort& sort) {
  if (sort.values.numel() == 0) return;
  const int64_t length = sort.source.size(1), count = sort.values.size(1);
  const bool keeps_few = count == 1 || (sort.first == 0 && count <= length / 4);
  if (!keeps_few || length <= kLongestForWarps || length > kLongestIn32Bits)
    return sort_whole_rows(gpu, sort);
  if (count == 1) return select_ranks(gpu, sort);
  const prim::Sort selection{sort.source, sort.descending, empty_like(sort.values),
                             empty_like(sort.positions)};
  select_ranks(gpu, selection);
  sort_whole_rows(gpu, {selection.values, sort.descending, sort.values, sort.positions},
                  selection.positions);
}

Tensor grouping_order(Launcher& gpu, const Tensor& integers, int64_t size) {
  const Tensor keys = empty({1, integers.numel()}, kInt32, integers.device());
  run(gpu, prim::Map{value_of(integers), {keys}});
  const prim::Sort sort{keys, false, empty_like(keys), empty_like(keys, kInt64)};
  const auto bits = static_cast<int64_t>(std::bit_width<uint64_t>(size - 1));
  sort_by_digits(gpu, sort, {}, std::clamp<int64_t>(bits, 1, bits_of(sort)));
  return sort.positions;
}

}  // namespace mezzo::cuda
