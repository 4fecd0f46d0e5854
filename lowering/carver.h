#pragma once

#include "mezzo/core/block_pool.h"
#include "mezzo/core/tensor.h"

namespace mezzo {

/// Cuts aligned tensors, one after another, out of a buffer of bytes. Without a buffer it only
/// measures, so one function can both size a reserve and find its parts again.
class Carver {
 public:
  explicit Carver(Tensor buffer = {}) : buffer_(std::move(buffer)) {}

  Tensor take(const Shape& shape, DType dtype) {
    const int64_t start = used_;
    used_ += round_up(shape.numel() * size_of(dtype), BlockPool::kAlignment);
    if (!buffer_.defined()) return {};
    const int64_t offset = (buffer_.layout().offset + start) / size_of(dtype);
    return {buffer_.storage(), dtype, {shape, contiguous_strides(shape), offset}};
  }

  int64_t bytes_used() const { return used_; }

 private:
  Tensor buffer_;
  int64_t used_ = 0;
};

}  // namespace mezzo
