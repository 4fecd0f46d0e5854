#include "mezzo/ops/view.h"

#include <numeric>

#include "mezzo/autograd/aliasing.h"
#include "mezzo/core/copy.h"
#include "mezzo/core/primitives/basic.h"
#include "mezzo/core/views.h"
#include "mezzo/ops/op.h"

namespace mezzo {
namespace {

const Op kView("view"), kReshape("reshape"), kPermute("permute"), kExpand("expand"),
    kSlice("slice"), kSelect("select");

template <class Backward>
Tensor record_view(const Op& op, const Tensor& result, const Tensor& x, Backward backward) {
  record(op.name, result, {x}, std::move(backward));
  autograd::mark_view(result, x);
  return result;
}

/// For a view of a part of `x`. `pick` takes the same part of any tensor of that shape.
template <class Pick>
Tensor record_part(const Op& op, const Tensor& x, Pick pick) {
  return record_view(op, pick(x), x, [shape = x.shape(), pick](const Tensor& grad) {
    Tensor whole = filled(shape, 0, grad.dtype(), grad.device());
    copy(pick(whole), grad);
    return whole;
  });
}

auto reshape_back(const Tensor& x) {
  return [shape = x.shape()](const Tensor& grad) { return views::reshape(grad, shape); };
}

Shape resolved(const Op& op, const Tensor& x, const Shape& wanted) {
  Shape shape = wanted;
  int64_t* unknown = std::find(shape.begin(), shape.end(), -1);
  if (unknown != shape.end()) *unknown = 1;
  int64_t known = 1;
  bool valid = true;
  for (int64_t size : shape) valid &= size >= 0 && !__builtin_mul_overflow(known, size, &known);
  if (valid && unknown != shape.end()) {
    valid = known != 0;
    *unknown = valid ? x.numel() / known : 0;
  }
  MEZZO_CHECK(valid && shape.numel() == x.numel(), op.name, ": shape ", wanted,
              " does not fit a tensor of shape ", x.shape(), ", which has ", x.numel(),
              " elements");
  return shape;
}

int dim_to_index(const Op& op, const Tensor& x, int64_t dim) {
  MEZZO_CHECK_AS(IndexError, x.dim() > 0, op.name, ": a scalar tensor cannot be indexed");
  return wrap_dim(op.name, dim, x.dim());
}

}  // namespace

Tensor view(const Tensor& x, const Shape& shape) {
  const std::optional<Tensor> result = views::try_reshape(x, resolved(kView, x, shape));
  if (!result)
    fail("view: a tensor of shape ", x.shape(), " with strides ", x.strides(),
         " cannot be viewed as ", shape, "; use reshape");
  return record_view(kView, *result, x, reshape_back(x));
}

Tensor reshape(const Tensor& x, const Shape& shape) {
  const Tensor result = views::reshape(x, resolved(kReshape, x, shape));
  if (result.storage() == x.storage()) return record_view(kReshape, result, x, reshape_back(x));
  return record(kReshape.name, result, {x}, reshape_back(x));
}

Tensor flatten(const Tensor& x, int64_t start_dim, int64_t end_dim) {
  const int first = wrap_dim("flatten", start_dim, x.dim()),
            last = wrap_dim("flatten", end_dim, x.dim());
  MEZZO_CHECK(first <= last, "flatten: start_dim ", start_dim, " comes after end_dim ", end_dim);
  Shape shape = x.dim() > 0 ? x.shape() : Shape{1};
  for (int d = last; d > first; --d) {
    shape[d - 1] *= shape[d];
    shape.erase(d);
  }
  return reshape(x, shape);
}

Tensor unsqueeze(const Tensor& x, int64_t dim) {
  return record_view(kView, views::unsqueeze(x, wrap_dim("unsqueeze", dim, x.dim() + 1)), x,
                     reshape_back(x));
}

Tensor squeeze(const Tensor& x, const std::optional<Shape>& dims) {
  const Shape chosen = wrap_dims("squeeze", dims.value_or(Shape()), x.dim());
  Shape shape;
  for (int d = 0; d < x.dim(); ++d) {
    if (x.shape()[d] != 1 || (dims && !chosen.contains(d))) shape.push_back(x.shape()[d]);
  }
  return view(x, shape);
}

Tensor permute(const Tensor& x, const Shape& dims) {
  MEZZO_CHECK(dims.size() == x.dim(), "permute: ", dims, " does not list the ", x.dim(),
              " dimensions of shape ", x.shape());
  const Shape order = wrap_dims(kPermute.name, dims, x.dim());
  Shape inverse = order;
  for (int d = 0; d < order.size(); ++d) inverse[order[d]] = d;
  return record_view(kPermute, views::permute(x, order), x,
                     [inverse](const Tensor& grad) { return views::permute(grad, inverse); });
}

Tensor transpose(const Tensor& x, int64_t dim0, int64_t dim1) {
  Shape order = x.shape();
  std::iota(order.begin(), order.end(), 0);
  std::swap(order[wrap_dim("transpose", dim0, x.dim())],
            order[wrap_dim("transpose", dim1, x.dim())]);
  return permute(x, order);
}

Tensor expand(const Tensor& x, const Shape& shape) {
  Shape target = shape;
  const int added = shape.size() - x.dim();
  for (int d = std::max(added, 0); d < shape.size(); ++d) {
    if (target[d] == -1) target[d] = x.shape()[d - added];
  }
  const bool valid = std::all_of(target.begin(), target.end(), [](int64_t n) { return n >= 0; });
  MEZZO_CHECK(valid && broadcasts_to(x.shape(), target), "expand: shape ", x.shape(),
              " cannot be expanded to ", shape);
  return record_view(kExpand, views::expand(x, target), x, [](const Tensor& grad) { return grad; });
}

Tensor slice(const Tensor& x, int64_t dim, int64_t start, int64_t end, int64_t step) {
  const int d = dim_to_index(kSlice, x, dim);
  MEZZO_CHECK_AS(ValueError, step > 0, "slice: the step must be positive, but is ", step);
  const int64_t size = x.shape()[d];
  const auto bounded = [size](int64_t i) {
    return std::clamp<int64_t>(i < 0 ? i + size : i, 0, size);
  };
  const int64_t first = bounded(start), span = bounded(end) - first;
  const int64_t length = span > 0 ? (span - 1) / step + 1 : 0;
  if (length == size) return view(x, x.shape());
  return record_part(
      kSlice, x, [=](const Tensor& whole) { return views::slice(whole, d, first, length, step); });
}

Tensor narrow(const Tensor& x, int64_t dim, int64_t start, int64_t length) {
  const int64_t size = x.shape()[dim_to_index(kSlice, x, dim)];
  const int64_t first = start < 0 ? start + size : start;
  MEZZO_CHECK_AS(IndexError, first >= 0 && first <= size,
                 prim::index_error_message("narrow", start, size));
  MEZZO_CHECK(length >= 0 && length <= size - first, "narrow: ", length, " entries from ", start,
              " do not fit size ", size);
  return slice(x, dim, first, first + length);
}

Tensor select(const Tensor& x, int64_t dim, int64_t index) {
  const int d = dim_to_index(kSelect, x, dim);
  const int64_t size = x.shape()[d];
  MEZZO_CHECK_AS(IndexError, index >= -size && index < size,
                 prim::index_error_message(kSelect.name, index, size));
  const int64_t position = index < 0 ? index + size : index;
  return record_part(kSelect, x,
                     [=](const Tensor& whole) { return views::select(whole, d, position); });
}

}  // namespace mezzo
