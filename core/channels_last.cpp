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

Tensor packed(const Tensor& x, DType dtype) {
  return channels_last::zero_padded(x, x.shape(), dtype);
}

Tensor zero_padded(const Tensor& x, const Shape& shape, DType dtype) {
  const Shape wanted = strides(shape);
  bool fits = x.shape() == shape && x.dtype() == dtype;
  for (int d = 0; fits && d < x.dim(); ++d) fits = shape[d] == 1 || x.strides()[d] == wanted[d];
  if (fits) return x;
  Tensor result = empty_strided(shape, wanted, dtype, x.device());
  copy_with_zero_padding(result, x);
  return result;
}

Tensor rows(const Tensor& x) {
  const int64_t channels = x.size(1);
  return x.alias({{x.numel() / channels, channels}, {channels, 1}, x.layout().offset});
}

}  // namespace mezzo::channels_last
