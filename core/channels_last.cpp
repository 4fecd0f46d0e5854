#include "mezzo/core/channels_last.h"

#include "mezzo/core/copy.h"

namespace mezzo::channels_last {

Shape strides(const Shape& shape) {
  Shape in_memory = shape;
  std::rotate(in_memory.begin() + 1, in_memory.begin() + 2, in_memory.end());
  Shape result = contiguous_strides(in_memory);
  std::rotate(result.begin() + 1, result.end() - 1, result.end());
  return result;
}

Tensor empty(const Shape& shape, DType dtype, Device device) {
  return empty_strided(shape, strides(shape), dtype, device);
}

bool is_packed(const Tensor& x) {
  const Shape wanted = strides(x.shape());
  for (int d = 0; d < x.dim(); ++d) {
    if (x.size(d) != 1 && x.stride(d) != wanted[d]) return false;
  }
  return true;
}

Tensor packed(const Tensor& x, DType dtype) {
  return channels_last::zero_padded(x, x.shape(), dtype);
}

Tensor zero_padded(const Tensor& x, const Shape& shape, DType dtype) {
  if (x.shape() == shape && x.dtype() == dtype && is_packed(x)) return x;
  Tensor result = channels_last::empty(shape, dtype, x.device());
  copy_with_zero_padding(result, x);
  return result;
}

Tensor rows(const Tensor& x) {
  const int64_t channels = x.size(1);
  return x.alias({{x.numel() / channels, channels}, {channels, 1}, x.layout().offset});
}

}  // namespace mezzo::channels_last
