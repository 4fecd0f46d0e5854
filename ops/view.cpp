#include "mezzo/ops/view.h"

#include <numeric>

#include "mezzo/autograd/aliasing.h"
#include "mezzo/autograd/higher_order.h"
#include "mezzo/core/copy.h"
#include "mezzo/core/nominal_layout.h"
#include "mezzo/core/primitives/basic.h"
#include "mezzo/core/views.h"
#include "mezzo/ops/keeping_op.h"
#include "mezzo/ops/memory_format.h"

namespace mezzo {
namespace {

const KeepingOp kView("view"), kReshape("reshape"), kPermute("permute"), kExpand("expand"),
    kSlice("slice"), kSelect("select"), kDiagonal("diagonal"), kUnfold("unfold"),
    kAsStrided("as_strided");

template <class Backward>
Tensor record_view(const Op& op, const Tensor& result, const Tensor& x, Backward backward) {
  record(op.name, result, {x}, std::move(backward));
  autograd::mark_view(result, x);
  return result;
}

/// For a view of a part of `x`. `pick` takes the same part of any tensor of that shape.
template <class Pick>
Tensor record_part(const Op& op, const Tensor& x, Pick pick) {
  const auto spread = [layout = x.layout(), pick](const Tensor& grad) {
    Tensor whole = empty_in_order(layout.shape, layout, grad);
    fill(whole, 0);
    autograd::spread_into(pick(whole), grad);
    return whole;
  };
  return record_view(op, nominal_view(x, pick), x, autograd::linear_backward(spread, pick));
}

auto reshape_back(const Tensor& x) {
  return [shape = x.shape()](const Tensor& grad) {
    return autograd::tape_backward() ? reshape_for_reading(grad, shape)
                                     : views::reshape(grad, shape);
  };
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

/// A view if the nominal strides allow one, and else a copy, whatever the stored strides allow.
Tensor reshaped(const Op& op, const Tensor& x, const Shape& wanted) {
  const Shape shape = resolved(op.name, x.shape(), wanted);
  std::optional<Tensor> view = views::try_reshape(x, shape);
  if (has_nominal_layout(x)) {
    const std::optional<Tensor> nominal = views::try_reshape(x.alias(nominal_layout(x)), shape);
    if (nominal && !view) {
      materialize_layout(x);
      return reshaped(op, x, shape);
    }
    nominal ? set_nominal_view(*view, x, nominal->layout()) : view.reset();
  }
  if (view) return record_view(op, *view, x, reshape_back(x));
  const Tensor copied = empty(x.shape(), x.dtype(), x.device());
  copy(copied, x);
  return record(op.name, views::reshape(copied, shape), {x}, reshape_back(x));
}

bool lies_within(const Layout& part, const Layout& whole) {
  // In floating point, as the sizes are a user's and their products may overflow.
  auto last = static_cast<long double>(part.offset);
  for (int d = 0; d < part.shape.size(); ++d)
    last += static_cast<long double>(part.shape[d] - 1) * part.strides[d];
  return whole.shape.numel() > 0 && part.offset >= whole.offset &&
         last <= whole.offset + whole.span();
}

int dim_to_index(const Op& op, const Tensor& x, int64_t dim) {
  MEZZO_CHECK_AS(IndexError, x.dim() > 0, op.name, ": a scalar tensor cannot be indexed");
  return wrap_dim(op.name, dim, x.dim());
}

}  // namespace

Tensor view(const Tensor& x, const Shape& shape) {
  Tensor result = reshaped(kView, x, shape);
  if (result.storage() != x.storage()) result.storage()->seal(x.storage());
  return result;
}

Tensor view_as_dtype(const Tensor& x, DType dtype) {
  if (dtype == x.dtype()) return x.detach();
  materialize_layout(x);
  Layout layout = x.layout();
  if (const int64_t from = size_of(x.dtype()), to = size_of(dtype); from != to) {
    bool fits = x.dim() > 0 && (x.stride(-1) == 1 || x.size(-1) <= 1);
    const auto rescale = [&](int64_t& count) {
      fits &= count * from % to == 0;
      count = count * from / to;
    };
    for (int d = 0; d < x.dim(); ++d)
      rescale(d + 1 < x.dim() ? layout.strides[d] : layout.shape[d]);
    rescale(layout.offset);
    MEZZO_CHECK(fits, "view: to see ", x.dtype(), " as ", dtype,
                ", rows must be contiguous, and hold and start at whole elements of it, but the "
                "shape is ",
                x.shape(), ", the strides ", x.strides(), " and the offset ", x.layout().offset);
    layout.strides.back() = 1;
  }
  const Tensor result(x.storage(), dtype, layout);
  MEZZO_CHECK(!x.storage()->is_exposed() ||
                  reinterpret_cast<uintptr_t>(result.data()) % size_of(dtype) == 0,
              "view: the memory is not aligned for ", dtype, "; clone the tensor first");
  return result;
}

Tensor reshape(const Tensor& x, const Shape& shape) { return reshaped(kReshape, x, shape); }

Tensor reshape_for_reading(const Tensor& x, const Shape& shape) {
  return record(kReshape.name, views::reshape(x, shape), {x}, reshape_back(x));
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

Tensor unflatten(const Tensor& x, int64_t dim, const Shape& sizes) {
  const int d = dim_to_index(kView, x, dim);
  Shape shape = x.shape();
  const Shape parts = resolved("unflatten", {shape[d]}, sizes);
  shape.erase(d);
  for (int i = 0; i < parts.size(); ++i) shape.insert(d + i, parts[i]);
  return view(x, shape);
}

Tensor unsqueeze(const Tensor& x, int64_t dim) {
  const int d = wrap_dim("unsqueeze", dim, x.dim() + 1);
  const auto widen = [d](const Tensor& whole) { return views::unsqueeze(whole, d); };
  return record_view(kView, nominal_view(x, widen), x, reshape_back(x));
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
  const auto reorder = [&](const Tensor& whole) { return views::permute(whole, order); };
  return record_view(kPermute, nominal_view(x, reorder), x, [inverse](const Tensor& grad) {
    return autograd::tape_backward() ? permute(grad, inverse) : views::permute(grad, inverse);
  });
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
  const auto spread = [&](const Tensor& whole) { return views::expand(whole, target); };
  return record_view(kExpand, nominal_view(x, spread), x, [](const Tensor& grad) { return grad; });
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
  return record_part(kUnfold, x, [=](const Tensor& whole) {
    Layout layout = views::slice(whole, d, 0, count, step).layout();
    layout.shape.push_back(size);
    layout.strides.push_back(whole.stride(d));
    return whole.alias(layout);
  });
}

Tensor as_strided(const Tensor& x, const Shape& shape, const Shape& strides,
                  std::optional<int64_t> offset) {
  materialize_layout(x);
  const Layout layout{shape, strides, offset.value_or(x.layout().offset)};
  const auto is_negative = [](int64_t value) { return value < 0; };
  MEZZO_CHECK(shape.size() == strides.size() && layout.offset >= 0 &&
                  std::ranges::none_of(shape, is_negative) &&
                  std::ranges::none_of(strides, is_negative),
              "as_strided: size ", shape, " and stride ", strides,
              " must have one length, and neither they nor the offset may be negative");
  Tensor result = x.alias(layout);
  // The tape derives the gradient from where the view lies in its base.
  autograd::mark_view(result, x);
  const Layout bounds = result.requires_grad()
                            ? autograd::history_of(result).base.layout()
                            : Layout{{x.storage()->bytes() / size_of(x.dtype())}, {1}};
  MEZZO_CHECK(shape.contains(0) || lies_within(layout, bounds), "as_strided: size ", shape,
              " and stride ", strides, " from offset ", layout.offset,
              " reach outside the tensor's memory");
  return result;
}

const Tensor& become_view(const Tensor& x, const std::function<Tensor(const Tensor&)>& view_of) {
  autograd::check_writable(kView.name, x, needs_tape({x}));
  MEZZO_CHECK(is_grad_enabled() || is_leaf(x),
              "view: the shape of a recorded result cannot change in place under no_grad");
  const Tensor result = view_of(x);
  TensorImpl& self = x.impl();
  self.layout = result.layout();
  set_nominal_view(x, result, nominal_layout(result));
  if (self.history && self.history->base.defined()) {
    autograd::set_producer(x, autograd::edge_of(result));
  } else {
    autograd::adopt_history(x, result);
  }
  self.half_copy = nullptr;
  return x;
}

}  // namespace mezzo
