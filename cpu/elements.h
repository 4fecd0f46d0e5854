#pragma once

#include "mezzo/lowering/loop.h"

/// Reading and writing runs of elements of any dtype as one of the three compute types.
namespace mezzo::cpu {

template <class T>
void load(T* values, const std::byte* source, DType dtype, int64_t stride, int64_t count);
template <class T>
void store(const T* values, std::byte* target, DType dtype, int64_t stride, int64_t count);

/// Calls `function` with a zero of the C++ type of a compute dtype.
template <class Function>
void with_compute_type(DType dtype, const Function& function) {
  if (dtype == kFloat32) return function(float{});
  if (dtype == kFloat64) return function(double{});
  return function(int64_t{});
}

/// Walks a loop's elements in order, a run of the innermost dimension at a time.
class Cursor {
 public:
  Cursor(const Loop& loop, int64_t position) : loop_(loop), at_(loop.shape) {
    for (int d = loop.rank() - 1; d > 0; --d) {
      at_[d] = position % loop.shape[d];
      position /= loop.shape[d];
    }
    at_[0] = position;
  }

  int64_t offset(size_t slot) const {
    int64_t offset = 0;
    for (int d = 0; d < at_.size(); ++d) offset += at_[d] * loop_.strides[slot][d];
    return offset;
  }

  /// Calls `visit(done, length)` at the start of each run of the next `count` elements.
  template <class Visit>
  void walk(int64_t count, const Visit& visit) {
    for (int64_t done = 0; done < count;) {
      const int64_t length = std::min(count - done, loop_.shape.back() - at_.back());
      visit(done, length);
      done += length;
      at_.back() += length;
      for (int d = at_.size() - 1; d > 0 && at_[d] == loop_.shape[d]; --d) {
        at_[d] = 0;
        ++at_[d - 1];
      }
    }
  }

 private:
  const Loop& loop_;
  Shape at_;
};

/// Stores `count` values from `position` on in the loop's order; `slot` holds `target`'s strides.
template <class T>
void store_along(const T* values, const Tensor& target, const Loop& loop, size_t slot,
                 int64_t position, int64_t count) {
  const DType dtype = target.dtype();
  auto* const data = target.data<std::byte>();
  Cursor cursor(loop, position);
  cursor.walk(count, [&](int64_t done, int64_t length) {
    store(values + done, data + cursor.offset(slot) * size_of(dtype), dtype,
          loop.strides[slot].back(), length);
  });
}

}  // namespace mezzo::cpu
