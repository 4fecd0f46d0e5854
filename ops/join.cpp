#include "mezzo/ops/join.h"

#include "mezzo/autograd/aliasing.h"
#include "mezzo/autograd/higher_order.h"
#include "mezzo/core/copy.h"
#include "mezzo/core/dispatch.h"
#include "mezzo/core/nominal_layout.h"
#include "mezzo/core/recorder.h"
#include "mezzo/core/views.h"
#include "mezzo/ops/keeping_op.h"
#include "mezzo/ops/memory_format.h"
#include "mezzo/ops/view.h"

namespace mezzo {
namespace {

const KeepingOp kCat("cat"), kSplit("split"), kUnbind("unbind");

/// PyTorch lets a tensor of shape [0] join any others.
bool is_placeholder(const Tensor& x) { return x.dim() == 1 && x.numel() == 0; }

int dim_to_cut(const Op& op, const Tensor& x, int64_t dim) {
  MEZZO_CHECK(x.dim() > 0, op.name, ": a scalar tensor cannot be cut into pieces");
  return wrap_dim(op.name, dim, x.dim());
}

/// Whether `a` and `b` are the same elements of one storage.
bool coincide(const Tensor& a, const Tensor& b) {
  if (!a.defined() || a.storage() != b.storage() || a.layout().offset != b.layout().offset)
    return false;
  for (int d = 0; d < b.dim(); ++d) {
    if (b.size(d) > 1 && a.stride(d) != b.stride(d)) return false;
  }
  return true;
}

/// Each of many narrow pieces would be read a sector for a few elements, so one pass through tiles
/// puts `dim` outermost first. A captured step chooses its layouts for itself.
Tensor with_pieces_apart(const Tensor& x, int dim, int64_t pieces) {
  constexpr int64_t kFewPieces = 4, kNarrowBytes = 8, kLeastElements = 1 << 20;
  if (pieces < kFewPieces || x.numel() < kLeastElements || x.stride(dim) != 1 ||
      x.size(dim) * size_of(x.dtype()) > kNarrowBytes * pieces || Recorder::current() != nullptr)
    return x;
  const Shape slice = x.shape().with(dim, 1);
  const Shape strides = strides_in_order(slice, x.layout()).with(dim, slice.numel());
  Tensor apart = empty_strided(x.shape(), strides, x.dtype(), x.device());
  copy(apart, x);
  return apart;
}

/// `cut` divides any tensor of the shape of `x` into views that cover it.
Tensors record_pieces(const Op& op, const Tensor& x, std::function<Tensors(const Tensor&)> cut) {
  Tensors pieces = cut(x);
  if (has_nominal_layout(x)) {
    const Tensors nominal = cut(x.alias(nominal_layout(x)));
    for (size_t i = 0; i < pieces.size(); ++i) set_nominal_view(pieces[i], x, nominal[i].layout());
  }
  const auto join = [layout = x.layout(), cut](const Tensors& grads) {
    const auto some = std::ranges::find_if(grads, &Tensor::defined);
    if (some == grads.end()) return Tensors(1);
    // A kernel that makes all the gradients, as attention does, may have put them together.
    const Tensor joined = some->alias({layout.shape, strides_in_order(layout.shape, layout)});
    if (std::ranges::equal(grads, cut(joined), coincide)) return Tensors{joined};
    const Tensor whole = empty_in_order(layout.shape, layout, *some);
    const Tensors parts = cut(whole);
    prim::MapEach copies;
    for (size_t i = 0; i < parts.size(); ++i) {
      if (parts[i].numel() > 0)
        copies.maps.push_back({value_of(Operand::optional(grads[i], 0.0)), {parts[i]}});
    }
    dispatch(std::move(copies));
    return Tensors{whole};
  };
  const auto backward = [join, cut = std::move(cut)](const Tensors& grads, const Needs& /*needs*/) {
    if (!autograd::tape_backward()) return join(grads);
    return autograd::taped_linear(grads, join,
                                  [cut](const Tensors& whole) { return cut(whole[0]); });
  };
  if (needs_tape({x})) autograd::attach(op.name, pieces, {&x, 1}, backward, /*reusable=*/true);
  for (const Tensor& piece : pieces) autograd::mark_view(piece, x);
  return pieces;
}

}  // namespace

Tensor cat(const Tensors& tensors, int64_t dim) {
  MEZZO_CHECK_AS(ValueError, !tensors.empty(), "cat: there are no tensors to join");
  const auto real = std::find_if_not(tensors.begin(), tensors.end(), is_placeholder);
  const Tensor& model = real != tensors.end() ? *real : tensors[0];
  MEZZO_CHECK(model.dim() > 0, "cat: scalar tensors cannot be joined; use stack");
  const int d = wrap_dim(kCat.name, dim, model.dim());

  DType dtype = model.dtype();
  std::vector<int64_t> starts = {0};
  for (const Tensor& x : tensors) {
    check_same_device(kCat.name, {model, x});
    MEZZO_CHECK(is_placeholder(x) ||
                    (x.dim() == model.dim() && x.shape().with(d, 0) == model.shape().with(d, 0)),
                "cat: shapes ", model.shape(), " and ", x.shape(), " differ outside dimension ", d);
    dtype = promote_types(dtype, x.dtype());
    starts.push_back(starts.back() + (is_placeholder(x) ? 0 : x.shape()[d]));
  }
  const auto part = [d, starts](const Tensor& whole, size_t i) {
    return views::slice(whole, d, starts[i], starts[i + 1] - starts[i]);
  };

  const Shape shape = model.shape().with(d, starts.back());
  // One channel, or one row, looks contiguous in every memory order, so the longest has the say.
  const Tensor& longest = *std::ranges::max_element(tensors, {}, &Tensor::numel);
  const Layout& order = (longest.numel() > 0 ? longest : model).layout();
  const Tensor result = empty_strided(shape, strides_in_order(shape, order), dtype, model.device());
  std::ranges::all_of(tensors, suggests_channels_last) ? in_format_of(result, longest)
                                                       : nominally_contiguous(result);
  prim::MapEach copies;
  Needs has_elements;
  for (size_t i = 0; i < tensors.size(); ++i) {
    has_elements.push_back(!is_placeholder(tensors[i]) || model.dim() == 1);
    if (tensors[i].numel() > 0) copies.maps.push_back({value_of(tensors[i]), {part(result, i)}});
  }
  dispatch(std::move(copies));
  return record(kCat.name, result, tensors,
                [d, starts, has_elements](const Tensor& whole, const Needs& needs) {
                  const bool taped = autograd::tape_backward();
                  const Tensor grad =
                      taped ? whole : with_pieces_apart(whole, d, std::ranges::count(needs, true));
                  Tensors parts(needs.size());
                  for (size_t i = 0; i < parts.size(); ++i) {
                    if (!needs[i] || !has_elements[i]) continue;
                    const int64_t length = starts[i + 1] - starts[i];
                    parts[i] = taped ? narrow(grad, d, starts[i], length)
                                     : views::slice(grad, d, starts[i], length);
                  }
                  return parts;
                });
}

Tensor stack(const Tensors& tensors, int64_t dim) {
  MEZZO_CHECK_AS(ValueError, !tensors.empty(), "stack: there are no tensors to join");
  Tensors slices;
  for (const Tensor& x : tensors) {
    MEZZO_CHECK(x.shape() == tensors[0].shape(), "stack: shapes ", tensors[0].shape(), " and ",
                x.shape(), " differ");
    slices.push_back(unsqueeze(x, dim));
  }
  return cat(slices, dim);
}

Tensors split_with_sizes(const Tensor& x, const std::vector<int64_t>& sizes, int64_t dim) {
  const int d = dim_to_cut(kSplit, x, dim);
  int64_t total = 0;
  for (int64_t size : sizes) {
    MEZZO_CHECK(size >= 0 && !__builtin_add_overflow(total, size, &total),
                "split: no piece can have size ", size);
  }
  MEZZO_CHECK(total == x.size(d), "split: the sizes add up to ", total, ", but dimension ", d,
              " of shape ", x.shape(), " has ", x.size(d), " entries");
  return record_pieces(kSplit, x, [d, sizes](const Tensor& whole) {
    Tensors pieces;
    int64_t start = 0;
    for (int64_t size : sizes)
      pieces.push_back(views::slice(whole, d, std::exchange(start, start + size), size));
    return pieces;
  });
}

Tensors split(const Tensor& x, int64_t size, int64_t dim) {
  const int64_t total = x.size(dim_to_cut(kSplit, x, dim));
  if (total == 0 && size >= 0) return split_with_sizes(x, {0}, dim);
  MEZZO_CHECK(size > 0, "split: the size must be positive, but is ", size);
  std::vector<int64_t> sizes(total / size, size);
  if (total % size > 0) sizes.push_back(total % size);
  return split_with_sizes(x, sizes, dim);
}

Tensors chunk(const Tensor& x, int64_t count, int64_t dim) {
  MEZZO_CHECK(count > 0, "chunk: the number of chunks must be positive, but is ", count);
  const int64_t total = x.size(dim_to_cut(kSplit, x, dim));
  if (total == 0) return split_with_sizes(x, std::vector<int64_t>(count), dim);
  return split(x, (total - 1) / count + 1, dim);
}

Tensors unbind(const Tensor& x, int64_t dim) {
  return record_pieces(kUnbind, x, [d = dim_to_cut(kUnbind, x, dim)](const Tensor& whole) {
    Tensors pieces;
    for (int64_t i = 0; i < whole.size(d); ++i) pieces.push_back(views::select(whole, d, i));
    return pieces;
  });
}

}  // namespace mezzo
