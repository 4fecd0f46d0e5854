#include "mezzo/core/views.h"

#include "mezzo/core/copy.h"

namespace mezzo::views {

Tensor slice(const Tensor& x, int dim, int64_t start, int64_t length, int64_t step) {
  Layout layout = x.layout();
  layout.offset += start * layout.strides[dim];
  layout.shape[dim] = length;
  if (length > 1) layout.strides[dim] *= step;
  return x.alias(layout);
}

Tensor select(const Tensor& x, int dim, int64_t index) {
  Layout layout = x.layout();
  layout.offset += index * layout.strides[dim];
  layout.shape.erase(dim);
  layout.strides.erase(dim);
  return x.alias(layout);
}

Tensor corner(const Tensor& x, const Shape& shape) {
  return x.alias({shape, x.strides(), x.layout().offset});
}

Tensor permute(const Tensor& x, const Shape& dims) {
  Layout layout = x.layout();
  for (int d = 0; d < dims.size(); ++d) {
    layout.shape[d] = x.shape()[dims[d]];
    layout.strides[d] = x.strides()[dims[d]];
  }
  return x.alias(layout);
}

Tensor transpose(const Tensor& x, int dim0, int dim1) {
  Layout layout = x.layout();
  std::swap(layout.shape[dim0], layout.shape[dim1]);
  std::swap(layout.strides[dim0], layout.strides[dim1]);
  return x.alias(layout);
}

Tensor transposed(const Tensor& x) { return transpose(x, x.dim() - 2, x.dim() - 1); }

Tensor unsqueeze(const Tensor& x, int dim) {
  Layout layout = x.layout();
  layout.strides.insert(dim, dim < x.dim() ? layout.shape[dim] * layout.strides[dim] : 1);
  layout.shape.insert(dim, 1);
  return x.alias(layout);
}

Shape broadcast_strides(const Layout& layout, const Shape& shape) {
  Shape strides = shape;
  const int added = shape.size() - layout.shape.size();
  for (int d = 0; d < shape.size(); ++d) {
    strides[d] = d >= added && layout.shape[d - added] == shape[d] ? layout.strides[d - added] : 0;
  }
  return strides;
}

Tensor expand(const Tensor& x, const Shape& shape) {
  return x.alias({shape, broadcast_strides(x.layout(), shape), x.layout().offset});
}

Tensor distinct(const Tensor& x) {
  if (!x.layout().repeats_elements()) return x;
  Layout layout = x.layout();
  for (int d = 0; d < x.dim(); ++d) {
    if (layout.strides[d] == 0) layout.shape[d] = 1;
  }
  return x.alias(layout);
}

Tensor flip(const Tensor& x, int dim) {
  const int64_t size = x.shape()[dim];
  return slice(x, dim, std::max<int64_t>(size - 1, 0), size, -1);
}

std::optional<Tensor> try_reshape(const Tensor& x, const Shape& shape) {
  Layout layout{shape, contiguous_strides(shape), x.layout().offset};
  if (x.is_contiguous()) return x.alias(layout);
  // From the right, each new dimension takes its size out of a run of evenly spaced elements.
  int next = x.dim() - 1;
  int64_t run = 1, stride = 1;
  for (int d = shape.size() - 1; d >= 0; --d) {
    for (; run % shape[d] != 0; --next) {
      const int64_t size = x.shape()[next];
      if (size == 1) continue;
      if (run == 1) stride = x.strides()[next];
      if (x.strides()[next] != stride * run) return std::nullopt;
      run *= size;
    }
    layout.strides[d] = stride;
    stride *= shape[d];
    run /= shape[d];
  }
  return x.alias(layout);
}

Tensor reshape(const Tensor& x, const Shape& shape) {
  if (std::optional<Tensor> view = try_reshape(x, shape)) return *view;
  return packed(x).alias({shape, contiguous_strides(shape)});
}

Tensor as_rows(const Tensor& x) {
  const Shape leading(x.shape().begin(), x.shape().end() - 1);
  return reshape(x, {leading.numel(), x.shape().back()});
}

}  // namespace mezzo::views
