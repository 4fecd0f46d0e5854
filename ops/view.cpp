#include "mezzo/ops/view.h"

#include <numeric>

#include "mezzo/autograd/aliasing.h"
#include "mezzo/core/copy.h"
#include "mezzo/core/primitives/basic.h"
#include "mezzo/core/views.h"
#include "mezzo/ops/creation.h"
#include "mezzo/ops/gather.h"
#include "mezzo/ops/keeping_op.h"
#include "mezzo/ops/memory_format.h"

namespace mezzo {
namespace {

const KeepingOp kView("view"), kReshape("reshape"), kPermute("permute"), kExpand("expand"),
    kSlice("slice"), kSelect("select"), kDiagonal("diagonal"), kUnfold("unfold");

template <class Backward>
Tensor record_view(const Op& op, const Tensor& result, const Tensor& x, Backward backward) {
  record(op.name, result, {x}, std::move(backward));
  autograd::mark_view(result, x);
  return result;
}

/// For a view of a part of `x`. `pick` takes the same part of any tensor of that shape.
template <class Pick>
Tensor record_part(const Op& op, const Tensor& x, Pick pick) {
  return record_view(op, pick(x), x, [layout = x.layout(), pick](const Tensor& grad) {
    Tensor whole = empty_in_order(layout.shape, layout, grad);
    fill(whole, 0);
    copy(pick(whole), grad);
    return whole;
  });
}

auto reshape_back(const Tensor& x) {
  return [shape = x.shape()](const Tensor& grad) { return views::reshape(grad, shape); };
}

Shape resolved(const char* op, const Shape& old, const Shape& wanted) {
  Shape shape = wanted;
  int64_t* unknown = std::find(shape.begin(), shape.end(), -1);
  if (unknown != shape.end()) *unknown = 1;
  int64_t known = 1;
  bool valid = true;
  for (int64_t size : shape) valid &= size >= 0 && !__builtin_mul_overflow(known, size, &known);
  if (valid && unknown != shape.end()) {
    valid = known != 0;
    *unknown = valid ? old.numel() / known : 0;
  }
  MEZZO_CHECK(valid && shape.numel() == old.numel(), op, ": shape ", wanted,
              " does not fit a tensor of shape ", old, ", which has ", old.numel(), " elements");
  return shape;
}

Tensor reshaped(const Op& op, const Tensor& x, const Shape& shape) {
  const Tensor result = views::reshape(x, resolved(op.name, x.shape(), shape));
  if (result.storage() == x.storage()) return record_view(op, result, x, reshape_back(x));
  return record(op.name, result, {x}, reshape_back(x));
}

int dim_to_index(const Op& op, const Tensor& x, int64_t dim) {
  MEZZO_CHECK_AS(IndexError, x.dim() > 0, op.name, ": a scalar tensor cannot be indexed");
  return wrap_dim(op.name, dim, x.dim());
}

}  // namespace

Tensor view(const Tensor& x, const Shape& shape) {
  Tensor result = reshaped(kView, x, shape);
  if (result.storage() != x.storage()) result.storage()->seal();
  return result;
}

Tensor reshape(const Tensor& x, const Shape& shape) { return reshaped(kReshape, x, shape); }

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

Tensor unflatten(const Tensor& x, int64_t dim, const Shape& sizes) {
  const int d = dim_to_index(kView, x, dim);
  Shape shape = x.shape();
  const Shape parts = resolved("unflatten", {shape[d]}, sizes);
  shape.erase(d);
  for (int i = 0; i < parts.size(); ++i) shape.insert(d + i, parts[i]);
  return view(x, shape);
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

Tensor movedim(const Tensor& x, const Shape& source, const Shape& destination) {
  MEZZO_CHECK(source.size() == destination.size(), "movedim: dimensions ", source,
              " do not pair with places ", destination);
  const Shape from = wrap_dims("movedim", source, x.dim()),
              to = wrap_dims("movedim", destination, x.dim());
  Shape order = x.shape();
  for (int i = 0; i < from.size(); ++i) order[to[i]] = from[i];
  for (int place = 0, next = 0; place < x.dim(); ++place) {
    if (to.contains(place)) continue;
    while (from.contains(next)) ++next;
    order[place] = next++;
  }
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

Tensor diagonal(const Tensor& x, int64_t offset, int64_t dim1, int64_t dim2) {
  const Shape dims = wrap_dims(kDiagonal.name, {dim1, dim2}, x.dim());
  const int64_t down = dims[0], across = dims[1], rows = x.size(down), columns = x.size(across);
  const int64_t row = -std::clamp<int64_t>(offset, -rows, 0),
                column = std::clamp<int64_t>(offset, 0, columns);
  return record_part(kDiagonal, x, [=](const Tensor& whole) {
    Layout layout = whole.layout();
    const int64_t row_step = layout.strides[down], column_step = layout.strides[across];
    for (int64_t d : {std::max(down, across), std::min(down, across)}) {
      layout.shape.erase(d);
      layout.strides.erase(d);
    }
    layout.shape.push_back(std::min(rows - row, columns - column));
    layout.strides.push_back(row_step + column_step);
    layout.offset += row * row_step + column * column_step;
    return whole.alias(layout);
  });
}

Tensor unfold(const Tensor& x, int64_t dim, int64_t size, int64_t step) {
  const int d = dim_to_index(kUnfold, x, dim);
  MEZZO_CHECK(size >= 0 && size <= x.size(d) && step > 0, "unfold: windows of ", size, " every ",
              step, " do not fit dimension ", d, " of shape ", x.shape());
  const int64_t count = (x.size(d) - size) / step + 1;
  const auto windows = [=](const Tensor& whole, int along) {
    Layout layout = views::slice(whole, along, 0, count, step).layout();
    layout.shape.push_back(size);
    layout.strides.push_back(whole.stride(along));
    return whole.alias(layout);
  };
  if (step >= size || count == 1)
    return record_part(kUnfold, x, [=](const Tensor& whole) { return windows(whole, d); });
  // The tape cannot follow a view whose elements overlap.
  const Tensor positions = windows(arange(0, x.size(d), 1, {}, x.device()), 0);
  const Tensor copied = index_select(x, d, views::reshape(positions, {count * size}));
  copied.storage()->seal();
  return movedim(unflatten(copied, d, {count, size}), {d + 1}, {-1});
}

const Tensor& become_view(const Tensor& x, const std::function<Tensor(const Tensor&)>& view_of) {
  autograd::check_writable(kView.name, x, needs_tape({x}));
  MEZZO_CHECK(is_grad_enabled() || is_leaf(x),
              "view: the shape of a recorded result cannot change in place under no_grad");
  const Tensor result = view_of(x);
  TensorImpl& self = x.impl();
  self.layout = result.layout();
  if (self.history && self.history->base.defined()) {
    autograd::set_producer(x, autograd::edge_of(result));
  } else {
    autograd::adopt_history(x, result);
  }
  self.half_copy = nullptr;
  return x;
}

}  // namespace mezzo
