#include "mezzo/ops/memory_format.h"

namespace mezzo {
namespace {

bool suits(const Shape& shape, MemoryFormat format) {
  return format < MemoryFormat::kChannelsLast ||
         shape.size() == (format == MemoryFormat::kChannelsLast ? 4 : 5);
}

}  // namespace

Shape strides_in_order(const Shape& shape, const Layout& model) {
  return model.is_contiguous() ? contiguous_strides(shape) : strides_like(shape, model.strides);
}

Shape strides_for(const Layout& model, MemoryFormat format) {
  const Shape& shape = model.shape;
  if (format == MemoryFormat::kContiguous) return contiguous_strides(shape);
  if (format == MemoryFormat::kPreserve) return strides_in_order(shape, model);
  MEZZO_CHECK(suits(shape, format), "memory_format: channels_last is for 4 dimensions and ",
              "channels_last_3d for 5, but the shape is ", shape);
  Shape stored = shape;
  std::rotate(stored.begin() + 1, stored.begin() + 2, stored.end());
  Shape strides = contiguous_strides(stored);
  std::rotate(strides.begin() + 1, strides.end() - 1, strides.end());
  return strides;
}

bool is_contiguous(const Tensor& x, MemoryFormat format) {
  if (format < MemoryFormat::kChannelsLast) return x.is_contiguous();
  if (!suits(x.shape(), format)) return false;
  const Shape wanted = strides_for(x.layout(), format);
  for (int d = 0; d < x.dim(); ++d) {
    if (x.shape()[d] != 1 && x.strides()[d] != wanted[d]) return false;
  }
  return true;
}

}  // namespace mezzo
