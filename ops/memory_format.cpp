#include "mezzo/ops/memory_format.h"

#include "mezzo/core/channels_last.h"
#include "mezzo/core/nominal_layout.h"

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

Tensor empty_in_format(const Tensor& model, MemoryFormat format, DType dtype, Device device) {
  const Shape& shape = model.shape();
  if (format == MemoryFormat::kContiguous) return empty(shape, dtype, device);
  if (format == MemoryFormat::kPreserve) {
    return inherit_nominal_strides(
        empty_strided(shape, strides_in_order(shape, model.layout()), dtype, device), model);
  }
  MEZZO_CHECK(suits(shape, format), "memory_format: channels_last is for 4 dimensions and ",
              "channels_last_3d for 5, but the shape is ", shape);
  return channels_last::empty(shape, dtype, device);
}

bool is_contiguous(const Tensor& x, MemoryFormat format) {
  const Layout& layout = nominal_layout(x);
  if (format < MemoryFormat::kChannelsLast) return layout.is_contiguous();
  return suits(layout.shape, format) && channels_last::is_packed(x.alias(layout));
}

const Tensor& nominally_contiguous(const Tensor& result) {
  if (result.is_contiguous() && !has_nominal_layout(result)) return result;
  return set_nominal_strides(result, contiguous_strides(result.shape()));
}

const Tensor& in_format_of(const Tensor& result, const Tensor& model) {
  if (result.dim() != model.dim() || !suggests_channels_last(model))
    return nominally_contiguous(result);
  return set_nominal_strides(result, channels_last::strides(result.shape()));
}

bool suggests_channels_last(const Tensor& x) {
  const auto& [shape, strides, offset] = nominal_layout(x);
  if ((x.dim() != 4 && x.dim() != 5) || strides[1] == 0 || nominal_layout(x).is_contiguous())
    return false;
  int64_t least = shape[1] * strides[1];
  for (int d = x.dim() - 1; d >= 0; --d) {
    if (d == 1 || shape[d] == 1) continue;
    if (strides[d] < least) return false;
    least = shape[d] * strides[d];
  }
  return true;
}

}  // namespace mezzo
