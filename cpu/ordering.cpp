#include <cmath>
#include <numeric>

#include "mezzo/cpu/block_math.h"
#include "mezzo/cpu/elements.h"
#include "mezzo/cpu/primitives.h"
#include "mezzo/cpu/threads.h"

namespace mezzo::cpu {
namespace {

std::byte* element(const Tensor& x, int64_t offset) {
  return x.data<std::byte>() + offset * size_of(x.dtype());
}

template <class T>
void sort_rows(const prim::Sort& sort, int64_t begin, int64_t end) {
  const int64_t length = sort.source.size(1), count = sort.values.size(1);
  const DType dtype = sort.source.dtype();
  std::vector<T> keys(length), kept(count);
  std::vector<int64_t> places(length);
  const auto is_lower = [](T low, T high) {
    return low < high || (low == low && high != high);  // NOLINT(misc-redundant-expression)
  };
  const auto precedes = [&](int64_t i, int64_t j) {
    const T a = keys[sort.descending ? j : i], b = keys[sort.descending ? i : j];
    return is_lower(a, b) || (i < j && !is_lower(b, a));
  };
  const auto first = places.begin() + sort.first, last = first + count;
  for (int64_t row = begin; row < end; ++row) {
    load(keys.data(), element(sort.source, row * length), dtype, 1, length);
    std::iota(places.begin(), places.end(), 0);
    if (sort.first > 0) std::nth_element(places.begin(), first, places.end(), precedes);
    std::nth_element(first, last, places.end(), precedes);
    std::sort(first, last, precedes);
    std::copy(first, last, sort.positions.data<int64_t>() + row * count);
    std::transform(first, last, kept.begin(), [&](int64_t place) { return keys[place]; });
    store(kept.data(), element(sort.values, row * count), dtype, 1, count);
  }
}

/// `T` is double, so that a long row of floats loses no digits, or int64.
template <class T>
void scan_slabs(const prim::Scan& scan, int64_t begin, int64_t end) {
  const int64_t inner = scan.source.size(2), slab = scan.source.size(1) * inner;
  std::vector<T> values(slab);
  for (int64_t outer = begin; outer < end; ++outer) {
    load(values.data(), element(scan.source, outer * slab), scan.source.dtype(), 1, slab);
    const auto accumulate = [&](const auto& line) {
      for (int64_t i = inner; i < slab; ++i) {
        const Wrapping<T> before = line[i - inner], next = line[i];
        line[i] = static_cast<T>(scan.multiplies ? before * next : before + next);
      }
    };
    scan.reverse ? accumulate(values.rbegin()) : accumulate(values.begin());
    store(values.data(), element(scan.out, outer * slab), scan.out.dtype(), 1, slab);
  }
}

template <class T>
void list_nonzero(const prim::Nonzero& nonzero, int64_t segment) {
  const Tensor& source = nonzero.source;
  const int64_t first = segment * prim::Nonzero::kSegment,
                count = std::min(prim::Nonzero::kSegment, source.numel() - first);
  std::array<T, prim::Nonzero::kSegment> values{};
  load(values.data(), element(source, first), source.dtype(), 1, count);
  const int64_t* ends = nonzero.ends.data<int64_t>();
  int64_t entry = segment > 0 ? ends[segment - 1] : 0;
  for (int64_t i = 0; i < count && entry < ends[segment]; ++i) {
    if (values[i] == 0) continue;
    int64_t* coordinates = nonzero.coordinates.data<int64_t>() + entry++ * source.dim();
    int64_t position = first + i;
    for (int d = source.dim() - 1; d > 0; position /= source.shape()[d--])
      coordinates[d] = position % source.shape()[d];
    coordinates[0] = position;
  }
}

template <class T>
void search_rows(const prim::Search& search, int64_t begin, int64_t end) {
  const int64_t length = search.sorted.size(1), count = search.values.size(1);
  std::vector<T> entries(length), values(count);
  for (int64_t row = begin; row < end; ++row) {
    load(entries.data(), element(search.sorted, row * length), search.sorted.dtype(), 1, length);
    load(values.data(), element(search.values, row * count), search.values.dtype(), 1, count);
    std::ranges::transform(values, search.counts.data<int64_t>() + row * count, [&](T value) {
      const auto passes = [&](T entry) {
        return std::isnan(value) || (search.right ? entry <= value : entry < value);
      };
      return std::ranges::partition_point(entries, passes) - entries.begin();
    });
  }
}

/// Shares the first dimension of `x` among threads.
void split_rows(const Tensor& x, const std::function<void(int64_t, int64_t)>& body) {
  if (x.numel() > 0) parallel_for(x.size(0), ceil_div(kElementGrain, x.numel() / x.size(0)), body);
}

}  // namespace

void run(const prim::Sort& sort) {
  const auto rows = is_floating(sort.source.dtype()) ? sort_rows<double> : sort_rows<int64_t>;
  split_rows(sort.source, [&](int64_t begin, int64_t end) { rows(sort, begin, end); });
}

void run(const prim::Scan& scan) {
  const auto slabs = is_floating(scan.out.dtype()) ? scan_slabs<double> : scan_slabs<int64_t>;
  split_rows(scan.source, [&](int64_t begin, int64_t end) { slabs(scan, begin, end); });
}

void run(const prim::Nonzero& nonzero) {
  const auto list =
      is_floating(nonzero.source.dtype()) ? list_nonzero<double> : list_nonzero<int64_t>;
  parallel_for(nonzero.ends.numel(), ceil_div(kElementGrain, prim::Nonzero::kSegment),
               [&](int64_t begin, int64_t end) {
                 for (int64_t segment = begin; segment < end; ++segment) list(nonzero, segment);
               });
}

void run(const prim::Search& search) {
  const auto rows = is_floating(search.sorted.dtype()) ? search_rows<double> : search_rows<int64_t>;
  split_rows(search.values, [&](int64_t begin, int64_t end) { rows(search, begin, end); });
}

}  // namespace mezzo::cpu
