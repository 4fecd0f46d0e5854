#include "mezzo/ops/ordering.h"

#include "mezzo/core/copy.h"
#include "mezzo/core/dispatch.h"
#include "mezzo/core/map.h"
#include "mezzo/core/primitives/ordering.h"
#include "mezzo/core/views.h"
#include "mezzo/ops/arithmetic.h"
#include "mezzo/ops/gather.h"
#include "mezzo/ops/keeping_op.h"
#include "mezzo/ops/logic.h"
#include "mezzo/ops/picking.h"
#include "mezzo/ops/reduced_shape.h"
#include "mezzo/ops/reduction.h"
#include "mezzo/ops/require.h"
#include "mezzo/ops/view.h"

namespace mezzo {
namespace {

const KeepingOp kSort("sort"), kTopk("topk"), kKthvalue("kthvalue"), kMedian("median"),
    kQuantile("quantile"), kIsin("isin"), kMax("max"), kMin("min"), kSearchsorted("searchsorted");

/// The dimension along which an op ranks values. A scalar counts as a vector of one.
struct Axis {
  Axis(const Op& op, const Tensor& input, int64_t wanted)
      : op(op.name),
        is_scalar(input.dim() == 0),
        x(is_scalar ? unsqueeze(input, 0) : input),
        dim(wrap_dim(op.name, wanted, input.dim())),
        length(x.size(dim)) {}

  /// The `count` values from rank `first` on.
  ValuesAndIndices ranked(bool descending, int64_t first, int64_t count) const {
    const int last = x.dim() - 1;
    const Tensor lines = packed(views::transpose(x, dim, last));
    const Tensor values = empty(lines.shape().with(last, count), x.dtype(), x.device());
    const Tensor positions = empty_like(values, kInt64);
    dispatch(prim::Sort{views::as_rows(lines), descending, views::as_rows(values),
                        views::as_rows(positions), first});
    return {packed(views::transpose(values, dim, last)),
            packed(views::transpose(positions, dim, last))};
  }

  ValuesAndIndices extreme(bool largest) const {
    ReducedShape(op, x, {dim}, true).check_not_empty(op);
    const Tensor values = empty(x.shape().with(dim, 1), x.dtype(), x.device());
    const Tensor positions = empty_like(values, kInt64);
    dispatch(prim::Reduce{largest ? prim::Reduction::kArgMax : prim::Reduction::kArgMin,
                          value_of(x),
                          x.shape(),
                          {values, positions}});
    return {values, positions};
  }

  /// Puts what was found on the tape, in the shape that the user gets.
  ValuesAndIndices result(const ValuesAndIndices& found, bool keepdim = true) const {
    Shape shape = found.values.shape();
    if (!keepdim || (is_scalar && shape[0] == 1)) shape.erase(dim);
    return {record_picked(views::reshape(found.values, shape), x, {op, dim, found.indices},
                          /*distinct=*/true),
            views::reshape(found.indices, shape)};
  }

  const char* op;
  bool is_scalar;
  Tensor x;
  int dim;
  int64_t length;
};

}  // namespace

ValuesAndIndices sort(const Tensor& x, int64_t dim, bool descending) {
  const Axis axis(kSort, x, dim);
  return axis.result(axis.ranked(descending, 0, axis.length));
}

Tensor argsort(const Tensor& x, int64_t dim, bool descending) {
  return sort(x.detach(), dim, descending).indices;
}

ValuesAndIndices topk(const Tensor& x, int64_t k, int64_t dim, bool largest) {
  const Axis axis(kTopk, x, dim);
  MEZZO_CHECK(k >= 0 && k <= axis.length, "topk: k is ", k, ", but dimension ", axis.dim,
              " of shape ", x.shape(), " has ", axis.length, " entries");
  // A reduction would count NaN as the smallest value too.
  return axis.result(k == 1 && largest ? axis.extreme(true) : axis.ranked(largest, 0, k));
}

ValuesAndIndices kthvalue(const Tensor& x, int64_t k, int64_t dim, bool keepdim) {
  const Axis axis(kKthvalue, x, dim);
  MEZZO_CHECK(k >= 1 && k <= axis.length, "kthvalue: k must be from 1 to ", axis.length,
              ", but is ", k);
  return axis.result(axis.ranked(false, k - 1, 1), keepdim);
}

ValuesAndIndices median(const Tensor& x, int64_t dim, bool keepdim) {
  const Axis axis(kMedian, x, dim);
  ReducedShape(kMedian.name, x, {dim}, keepdim).check_not_empty(kMedian.name);
  const ValuesAndIndices middle = axis.ranked(false, (axis.length - 1) / 2, 1);
  if (!is_floating(x.dtype())) return axis.result(middle, keepdim);
  // A line's first NaN is its median.
  const ValuesAndIndices peak = axis.extreme(true);
  const Tensor spoilt = evaluate(formula([](Expr v) { return isnan(v); }, peak.values), kBool);
  const auto choose = [](Expr nan, Expr of_peak, Expr other) { return where(nan, of_peak, other); };
  return axis.result({map(choose, spoilt, peak.values, middle.values),
                      map(choose, spoilt, peak.indices, middle.indices)},
                     keepdim);
}

Tensor quantile(const Tensor& x, const Operand& q, std::optional<int64_t> dim, bool keepdim) {
  kQuantile.check_floating(x);
  const ReducedShape shape(kQuantile.name, x, dim ? Shape{*dim} : Shape{}, keepdim);
  shape.check_not_empty(kQuantile.name);
  const Tensor levels = q.is_tensor() ? cast(on_device(q.tensor, x.device()), kFloat64)
                                      : filled({}, q.scalar, kFloat64, x.device());
  MEZZO_CHECK(levels.dim() <= 1 && !needs_tape({q.tensor}),
              "quantile: q must be a number or a vector, and need no gradient");
  require_all(logical_and(levels >= 0, levels <= 1), "quantile: q must be from 0 to 1");

  const Tensor sorted = sort(dim ? movedim(x, {*dim}, {-1}) : flatten(x)).values;
  const Tensor lines = reshape(sorted, {shape.kept.numel(), shape.count});
  // A NaN, which sorts last, becomes every quantile of its line.
  const Tensor ranks =
      where(isnan(narrow(lines, 1, -1, 1)), shape.count - 1, mul(flatten(levels), shape.count - 1));
  const Tensor below = floor(ranks);
  const Tensor found =
      lerp(gather(lines, 1, cast(below, kInt64)), gather(lines, 1, cast(ceil(ranks), kInt64)),
           cast(ranks - below, x.dtype()));
  Shape result = shape.result;
  if (levels.dim() == 1) result.insert(0, levels.numel());
  return reshape(transpose(found, 0, 1), result);
}

ValuesAndIndices max(const Tensor& x, int64_t dim, bool keepdim) {
  const Axis axis(kMax, x, dim);
  return axis.result(axis.extreme(true), keepdim);
}

ValuesAndIndices min(const Tensor& x, int64_t dim, bool keepdim) {
  const Axis axis(kMin, x, dim);
  return axis.result(axis.extreme(false), keepdim);
}

Tensor searchsorted(const Tensor& sorted, const Tensor& values, bool right) {
  const int last = sorted.dim() - 1;
  MEZZO_CHECK(last == 0 || (last > 0 && values.dim() == sorted.dim() &&
                            values.shape().with(last, 0) == sorted.shape().with(last, 0)),
              "searchsorted: the sequence ", sorted.shape(), " must be a vector, or differ from ",
              "the values ", values.shape(), " only in its last size");
  check_same_device(kSearchsorted.name, {sorted, values});
  const DType dtype = promote_types(sorted.dtype(), values.dtype());
  const int64_t rows = sorted.shape().with(last, 1).numel();
  const Shape wanted{rows, last == 0 ? values.numel() : values.size(last)};
  Tensor counts = empty(values.shape(), kInt64, values.device());
  // Either may be an integer that 16 bits cannot hold.
  const DType common = sorted.dtype() == values.dtype() ? dtype : compute_type(dtype);
  dispatch(prim::Search{views::reshape(packed(sorted, common), {rows, sorted.size(last)}),
                        views::reshape(packed(values, common), wanted), right,
                        views::reshape(counts, wanted)});
  return counts;
}

Tensor isin(const Tensor& x, const Tensor& candidates) {
  check_same_device(kIsin.name, {x, candidates});
  if (candidates.numel() == 0) return filled(x.shape(), false, kBool, x.device());
  const Tensor sorted = sort(flatten(candidates.detach())).values;
  const Tensor wanted = flatten(x.detach());
  const Tensor nearest = minimum(searchsorted(sorted, wanted), sorted.numel() - 1);
  return view(eq(gather(sorted, 0, nearest), wanted), x.shape());
}

}  // namespace mezzo
