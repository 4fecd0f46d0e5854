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
  const int64_t length = sort.source.size(1);
  const DType dtype = sort.source.dtype();
  std::vector<T> keys(length), sorted(length);
  const auto precedes = [&](int64_t i, int64_t j) {
    const T low = keys[sort.descending ? j : i], high = keys[sort.descending ? i : j];
    return low < high || (low == low && high != high);  // NOLINT(misc-redundant-expression)
  };
  for (int64_t row = begin; row < end; ++row) {
    load(keys.data(), element(sort.source, row * length), dtype, 1, length);
    int64_t* positions = sort.positions.data<int64_t>() + row * length;
    std::iota(positions, positions + length, 0);
    std::stable_sort(positions, positions + length, precedes);
    for (int64_t i = 0; i < length; ++i) sorted[i] = keys[positions[i]];
    store(sorted.data(), element(sort.values, row * length), dtype, 1, length);
  }
}

/// `T` is double, so that a long row of floats loses no digits, or int64.
template <class T>
void scan_slabs(const prim::Scan& scan, int64_t begin, int64_t end) {
  const int64_t inner = scan.source.size(2), slab = scan.source.size(1) * inner;
  std::vector<T> values(slab);
  for (int64_t outer = begin; outer < end; ++outer) {
    load(values.data(), element(scan.source, outer * slab), scan.source.dtype(), 1, slab);
    for (int64_t i = inner; i < slab; ++i) {
      const Wrapping<T> before = values[i - inner], next = values[i];
      values[i] = static_cast<T>(scan.multiplies ? before * next : before + next);
    }
    store(values.data(), element(scan.out, outer * slab), scan.out.dtype(), 1, slab);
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

}  // namespace mezzo::cpu
