#include "mezzo/ops/join.h"

#include "mezzo/core/dispatch.h"
#include "mezzo/core/views.h"
#include "mezzo/ops/op.h"
#include "mezzo/ops/view.h"

namespace mezzo {
namespace {

const Op kCat("cat");

/// PyTorch lets a tensor of shape [0] join any others.
bool is_placeholder(const Tensor& x) { return x.dim() == 1 && x.numel() == 0; }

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
  const Shape strides =
      model.is_contiguous() ? contiguous_strides(shape) : strides_like(shape, model.strides());
  const Tensor result = empty_strided(shape, strides, dtype, model.device());
  prim::MapEach copies;
  Needs has_elements;
  for (size_t i = 0; i < tensors.size(); ++i) {
    has_elements.push_back(!is_placeholder(tensors[i]) || model.dim() == 1);
    if (tensors[i].numel() > 0) copies.maps.push_back({value_of(tensors[i]), {part(result, i)}});
  }
  dispatch(std::move(copies));
  return record(kCat.name, result, tensors,
                [part, has_elements](const Tensor& grad, const Needs& needs) {
                  Tensors parts(needs.size());
                  for (size_t i = 0; i < parts.size(); ++i) {
                    if (needs[i] && has_elements[i]) parts[i] = part(grad, i);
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

}  // namespace mezzo
