#include "mezzo/core/copy.h"
#include "mezzo/cpu/block_math.h"
#include "mezzo/cpu/elements.h"
#include "mezzo/cpu/primitives.h"
#include "mezzo/cpu/threads.h"

namespace mezzo::cpu {
namespace {

/// Walks the pairs of elements that a lookup connects.
class Pairs {
 public:
  Pairs(const Tensor& indexed, const prim::Lookup& lookup, const Tensor& other)
      : lookup_(lookup),
        size_(indexed.shape()[lookup.dim]),
        stride_(indexed.strides()[lookup.dim]),
        loop_(plan_loop(indexed, lookup, other)) {}

  int64_t count() const { return loop_.shape.numel(); }

  /// Calls `visit(offset in the indexed tensor, offset in the other)` for a range of the loop.
  template <class Visit>
  void each(int64_t begin, int64_t end, const Visit& visit) const {
    const int64_t indexed_step = loop_.strides[0].back(), index_step = loop_.strides[1].back(),
                  other_step = loop_.strides[2].back();
    Cursor cursor(loop_, begin);
    cursor.walk(end - begin, [&](int64_t /*done*/, int64_t length) {
      const int64_t indexed = cursor.offset(0), index = cursor.offset(1), other = cursor.offset(2);
      // Where whole slices are picked, one index serves the run.
      const int64_t shared = index_step == 0 ? length : 1;
      for (int64_t first = 0; first < length; first += shared) {
        const int64_t start = indexed + position(index + first * index_step) * stride_;
        for (int64_t i = first; i < first + shared; ++i) {
          visit(start + i * indexed_step, other + i * other_step);
        }
      }
    });
  }

 private:
  int64_t position(int64_t offset) const {
    const Tensor& index = lookup_.index;
    const int64_t value =
        index.dtype() == kInt64 ? index.data<int64_t>()[offset] : index.data<int32_t>()[offset];
    MEZZO_CHECK_AS(IndexError, value < size_ && value >= (lookup_.allow_negative ? -size_ : 0),
                   prim::index_error_message(lookup_.op, value, size_));
    return value < 0 ? value + size_ : value;
  }

  const prim::Lookup& lookup_;
  int64_t size_, stride_;
  Loop loop_;
};

/// Moving elements needs only their size.
template <class Function>
void with_word_type(DType dtype, const Function& function) {
  switch (size_of(dtype)) {
    case 1:
      return function(uint8_t{});
    case 2:
      return function(uint16_t{});
    case 4:
      return function(uint32_t{});
    default:
      return function(uint64_t{});
  }
}

}  // namespace

void run(const prim::Gather& gather) {
  const Pairs pairs(gather.source, gather.lookup, gather.out);
  with_word_type(gather.out.dtype(), [&]<class T>(T) {
    const T* source = gather.source.data<T>();
    T* out = gather.out.data<T>();
    parallel_for(pairs.count(), kElementGrain, [&](int64_t begin, int64_t end) {
      pairs.each(begin, end, [&](int64_t from, int64_t to) { out[to] = source[from]; });
    });
  });
}

// One thread, in order, so that repeated positions give the same result every time.
void run(const prim::Scatter& scatter) {
  const DType dtype = scatter.target.dtype();
  if (scatter.accumulate && is_half(dtype)) {
    const Tensor sums = copy_of(scatter.target, kFloat32);
    run(prim::Scatter{sums, scatter.lookup, scatter.source, /*accumulate=*/true});
    return run(prim::Map{value_of(sums), {scatter.target}});
  }
  const Tensor values = cast(scatter.source, dtype);
  const Pairs pairs(scatter.target, scatter.lookup, values);
  if (pairs.count() == 0) return;
  const auto write = [&]<class T>(T, auto combine) {
    const T* source = values.data<T>();
    T* target = scatter.target.data<T>();
    pairs.each(0, pairs.count(),
               [&](int64_t to, int64_t from) { combine(target[to], source[from]); });
  };
  const auto add = [](auto& total, auto value) { total += value; };
  if (!scatter.accumulate) {
    with_word_type(dtype, [&](auto word) { write(word, [](auto& old, auto x) { old = x; }); });
  } else if (dtype == kInt32) {
    write(uint32_t{}, add);
  } else {
    with_compute_type(dtype, [&]<class T>(T) { write(Wrapping<T>{}, add); });
  }
}

void run(const prim::IndexedMap& work) {
  work.with_parts([](const auto& part) { run(part); });
}

}  // namespace mezzo::cpu
