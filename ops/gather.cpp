#include "mezzo/ops/gather.h"

#include "mezzo/autograd/tape.h"
#include "mezzo/core/copy.h"
#include "mezzo/core/lookup.h"
#include "mezzo/core/views.h"
#include "mezzo/ops/arithmetic.h"
#include "mezzo/ops/keeping_op.h"
#include "mezzo/ops/logic.h"
#include "mezzo/ops/picking.h"
#include "mezzo/ops/view.h"

namespace mezzo {
namespace {

const KeepingOp kGather("gather"), kTakeAlongDim("take_along_dim"), kScatter("scatter"),
    kScatterAdd("scatter_add"), kIndexSelect("index_select"), kIndexAdd("index_add"),
    kIndexCopy("index_copy"), kIndexFill("index_fill");

int indexed_dim(const Op& op, const Tensor& x, int64_t dim, const Tensor& index) {
  check_index_dtype(op.name, index);
  MEZZO_CHECK_AS(IndexError, x.dim() > 0, op.name, ": a scalar tensor cannot be indexed");
  return wrap_dim(op.name, dim, x.dim());
}

bool fits_within(const Shape& inner, const Shape& outer) {
  return std::equal(inner.begin(), inner.end(), outer.begin(), outer.end(), std::less_equal());
}

prim::Lookup elements_at(const Op& op, const Tensor& x, int64_t dim, const Tensor& index) {
  const int d = indexed_dim(op, x, dim, index);
  MEZZO_CHECK(fits_within(index.shape().with(d, 0), x.shape()), op.name, ": index ", index.shape(),
              " must have the rank of input ", x.shape(), ", and be no larger outside dimension ",
              d);
  return {op.name, d, index};
}

prim::Lookup slices_at(const Op& op, const Tensor& x, int64_t dim, const Tensor& index) {
  const int d = indexed_dim(op, x, dim, index);
  MEZZO_CHECK_AS(IndexError, index.dim() <= 1, op.name, ": index ", index.shape(),
                 " must be a vector");
  return {op.name, d, slice_positions(views::reshape(index, {index.numel()}), x.shape(), d)};
}

void check_source_dtype(const Op& op, const Tensor& x, const Tensor& source) {
  // Autocast decides the width of a floating-point source, so only the kind has to agree there.
  const bool widths_vary = amp::is_autocast_enabled(x.device().type) && is_floating(x.dtype()) &&
                           is_floating(source.dtype());
  MEZZO_CHECK(widths_vary || source.dtype() == x.dtype(), op.name, ": the source is ",
              source.dtype(), ", but the target is ", x.dtype());
}

const Tensor& put_elements(const Op& op, const Tensor& x, int64_t dim, const Tensor& index,
                           Operand source, bool accumulate) {
  if (x.dim() == 0) {
    if (source.is_tensor()) source = flatten(source.tensor);
    put_elements(op, flatten(x), dim, flatten(index), source, accumulate);
    return x;
  }
  const prim::Lookup lookup = elements_at(op, x, dim, index);
  if (Tensor& values = source.tensor; values.defined() && values.dim() > 0) {
    check_source_dtype(op, x, values);
    MEZZO_CHECK(fits_within(index.shape(), values.shape()), op.name, ": index ", index.shape(),
                " must have the rank of source ", values.shape(), ", and be no larger");
    for (int d = 0; d < index.dim(); ++d) {
      if (values.size(d) > index.size(d)) values = narrow(values, d, 0, index.size(d));
    }
  }
  return put_(x, lookup, source, accumulate);
}

const Tensor& put_slices(const Op& op, const Tensor& x, int64_t dim, const Tensor& index,
                         const Tensor& source, bool accumulate) {
  if (x.dim() == 0) {
    put_slices(op, flatten(x), dim, index, flatten(source), accumulate);
    return x;
  }
  const prim::Lookup lookup = slices_at(op, x, dim, index);
  check_source_dtype(op, x, source);
  MEZZO_CHECK(source.shape() == lookup.index.shape(), op.name, ": expected a source of shape ",
              lookup.index.shape(), ", but got ", source.shape());
  return put_(x, lookup, source, accumulate);
}

}  // namespace

Tensor gather(const Tensor& x, int64_t dim, const Tensor& index) {
  if (x.dim() <= 1 && index.dim() <= 1 && x.dim() * index.dim() == 0)
    return view(gather(flatten(x), dim, flatten(index)), index.shape());
  return pick(x, elements_at(kGather, x, dim, index));
}

Tensor take_along_dim(const Tensor& x, const Tensor& index, std::optional<int64_t> dim) {
  if (!dim) return take_along_dim(flatten(x), flatten(index), 0);
  const int d = indexed_dim(kTakeAlongDim, x, *dim, index);
  MEZZO_CHECK(index.dim() == x.dim(), "take_along_dim: index ", index.shape(),
              " must have the rank of input ", x.shape());
  const Shape shape =
      broadcast_shapes(kTakeAlongDim.name, x.shape().with(d, 1), index.shape().with(d, 1));
  return pick(expand(x, shape.with(d, x.size(d))),
              {kTakeAlongDim.name, d, views::expand(index, shape.with(d, index.size(d))),
               /*allow_negative=*/true});
}

const Tensor& scatter_(const Tensor& x, int64_t dim, const Tensor& index, const Operand& source) {
  return put_elements(kScatter, x, dim, index, source, /*accumulate=*/false);
}

const Tensor& scatter_add_(const Tensor& x, int64_t dim, const Tensor& index,
                           const Operand& source) {
  return put_elements(kScatterAdd, x, dim, index, source, /*accumulate=*/true);
}

Tensor index_select(const Tensor& x, int64_t dim, const Tensor& index) {
  if (x.dim() == 0) return view(index_select(flatten(x), dim, index), {});
  return pick(x, slices_at(kIndexSelect, x, dim, index));
}

const Tensor& index_add_(const Tensor& x, int64_t dim, const Tensor& index, const Tensor& source,
                         Scalar alpha) {
  if (!is_floating(x.dtype())) alpha = alpha.to<int64_t>();
  return put_slices(kIndexAdd, x, dim, index, alpha.to<double>() == 1 ? source : mul(source, alpha),
                    /*accumulate=*/true);
}

const Tensor& index_copy_(const Tensor& x, int64_t dim, const Tensor& index, const Tensor& source) {
  return put_slices(kIndexCopy, x, dim, index, source, /*accumulate=*/false);
}

const Tensor& index_fill_(const Tensor& x, int64_t dim, const Tensor& index, const Operand& value) {
  MEZZO_CHECK(!value.is_tensor() || value.tensor.dim() == 0,
              "index_fill: the value must be a scalar, but has shape ", value.tensor.shape());
  prim::Lookup lookup = slices_at(kIndexFill, x, dim, index);
  lookup.allow_negative = true;
  if (!needs_tape({value.tensor})) return put_(x, lookup, value, /*accumulate=*/false);
  // Through a mask, so that a position which is named twice counts once in the value's gradient.
  const Shape along = Shape::filled(x.dim(), 1).with(lookup.dim, x.size(lookup.dim));
  return masked_fill_(x, index_fill_(filled(along, false, kBool, x.device()), dim, index, true),
                      value);
}

}  // namespace mezzo
