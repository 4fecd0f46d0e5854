#include "mezzo/ops/index.h"

#include "mezzo/core/copy.h"
#include "mezzo/core/dispatch.h"
#include "mezzo/core/lookup.h"
#include "mezzo/core/map.h"
#include "mezzo/core/views.h"
#include "mezzo/ops/convert.h"
#include "mezzo/ops/creation.h"
#include "mezzo/ops/keeping_op.h"
#include "mezzo/ops/logic.h"
#include "mezzo/ops/nonzero.h"
#include "mezzo/ops/picking.h"
#include "mezzo/ops/reduction.h"
#include "mezzo/ops/view.h"

namespace mezzo {
namespace {

const KeepingOp kIndex("index"), kIndexPut("index_put"), kNonzero("nonzero"),
    kMaskedSelect("masked_select");

/// The row-major positions of the elements that are not zero.
Tensor flat_nonzero(const Tensor& x) {
  return views::select(nonzero_coordinates(views::reshape(x, {x.numel()})), 1, 0);
}

/// One index, with the dimensions [first, end) that it covers.
struct Cover {
  Tensor index;
  int first, end;
};

std::vector<Cover> covers_of(const Op& op, const Tensor& x, const Tensors& indices) {
  std::vector<Cover> covers;
  int next = 0;
  for (const Tensor& index : indices) {
    const bool masks = index.defined() && is_mask(index);
    const int first = std::exchange(next, next + (masks ? index.dim() : 1));
    MEZZO_CHECK_AS(IndexError, next <= x.dim(), "too many indices for a tensor of shape ",
                   x.shape());
    if (!index.defined()) continue;
    MEZZO_CHECK_AS(IndexError, !is_floating(index.dtype()), op.name,
                   ": indices must be integers or bool, but are ", index.dtype());
    MEZZO_CHECK_AS(
        IndexError,
        !masks || index.shape() == Shape(x.shape().begin() + first, x.shape().begin() + next),
        op.name, ": mask ", index.shape(), " does not match shape ", x.shape(), " from dimension ",
        first);
    if (!index.device().is_cpu()) check_same_device(op.name, {x, index});
    covers.push_back({on_device(index, x.device()), first, next});
  }
  MEZZO_CHECK_AS(IndexError, !covers.empty(), op.name, ": at least one index must be a tensor");
  return covers;
}

/// Checks positions and resolves negative ones, by looking them up in a table of themselves.
Tensor resolved(const Op& op, const Tensor& positions, int64_t size) {
  const Tensor flat = views::reshape(positions, {positions.numel()});
  const Tensor table = arange(0, size, 1, {}, positions.device());
  return views::reshape(gathered(table, {op.name, 0, flat, /*allow_negative=*/true}),
                        positions.shape());
}

/// Advanced indexing as a lookup of slices: the indexed dimensions become one, and so do the
/// indices.
struct Plan {
  Plan(const Op& op, const Tensor& x, const std::vector<Cover>& covers) {
    Shape indexed;
    int64_t merged_size = 1;
    Tensor positions;
    for (const auto& [index, first, end] : covers) {
      for (int d = first; d < end; ++d) indexed.push_back(d);
      const int64_t size = Shape(x.shape().begin() + first, x.shape().begin() + end).numel();
      merged_size *= size;
      Tensor own = index;
      if (is_mask(index)) {
        own = flat_nonzero(index);
      } else if (covers.size() > 1) {
        own = resolved(op, index, size);
      }
      positions = positions.defined() ? combined(op, positions, size, own) : own;
    }

    // As in NumPy, indices that are not neighbours put their dimensions first.
    const int start = covers[0].first;
    const int place = covers.back().end - start == indexed.size() ? start : 0;
    for (int d = 0; d < x.dim(); ++d) {
      if (indexed.contains(d)) continue;
      order.push_back(d);
      merged.push_back(x.size(d));
    }
    result = merged;
    merged.insert(place, merged_size);
    for (int i = 0; i < indexed.size(); ++i) order.insert(place + i, indexed[i]);
    for (int i = 0; i < positions.dim(); ++i) result.insert(place + i, positions.size(i));
    lookup = {op.name, place,
              slice_positions(views::reshape(positions, {positions.numel()}), merged, place),
              /*allow_negative=*/true};
  }

  static Tensor combined(const Op& op, const Tensor& outer, int64_t size, const Tensor& inner) {
    try {
      broadcast_shapes(op.name, outer.shape(), inner.shape());
    } catch (const Error& error) {
      throw IndexError(error.what());
    }
    return map([](Expr high, Expr n, Expr low) { return high * n + low; }, outer, size, inner);
  }

  Tensor permuted(const Tensor& x) const {
    return std::is_sorted(order.begin(), order.end()) ? x : permute(x, order);
  }

  /// `order` brings the indexed dimensions together, and `merged` is the shape once they are one.
  Shape order, merged, result;
  prim::Lookup lookup;
};

Tensor in_shape(const Tensor& x, const Shape& shape) {
  return x.shape() == shape ? x : reshape(x, shape);
}

}  // namespace

Tensor index(const Tensor& x, const Tensors& indices) {
  const Plan plan(kIndex, x, covers_of(kIndex, x, indices));
  Tensor merged = plan.permuted(x);
  if (merged.shape() != plan.merged) merged = reshape_for_reading(merged, plan.merged);
  return in_shape(pick(merged, plan.lookup), plan.result);
}

const Tensor& index_put_(const Tensor& x, const Tensors& indices, const Operand& values,
                         bool accumulate) {
  const std::vector<Cover> covers = covers_of(kIndexPut, x, indices);
  Operand source = values;
  if (source.is_tensor()) source = without_leading_ones(source.tensor, 0);
  const bool single = !source.is_tensor() || source.tensor.dim() == 0;
  if (single && !accumulate && covers.size() == 1 && is_mask(covers[0].index)) {
    Tensor mask = cast(covers[0].index, kBool);
    for (int d = covers[0].end; d < x.dim(); ++d) mask = views::unsqueeze(mask, mask.dim());
    return masked_fill_(x, mask, source);
  }

  const Plan plan(kIndexPut, x, covers);
  if (!single) {
    MEZZO_CHECK(broadcasts_to(source.tensor.shape(), plan.result), "index_put: values of shape ",
                values.tensor.shape(), " do not broadcast to the indexed shape ", plan.result);
    source =
        in_shape(expand(to(source.tensor, x.device()), plan.result), plan.lookup.index.shape());
  }
  const Tensor permuted = plan.permuted(x), target = in_shape(permuted, plan.merged);
  put_(target, plan.lookup, source, accumulate);
  if (target.storage() != x.storage()) copy_(permuted, reshape(target, permuted.shape()));
  return x;
}

Tensor without_leading_ones(Tensor values, int rank) {
  while (values.dim() > rank && values.size(0) == 1) values = squeeze(values, Shape{0});
  return values;
}

Tensor nonzero(const Tensor& x) { return nonzero_coordinates(x); }

Tensor masked_select(const Tensor& x, const Tensor& mask) {
  MEZZO_CHECK(mask.dtype() == kBool, "masked_select: the mask must be bool, but is ", mask.dtype());
  const Shape shape = broadcast_shapes(kMaskedSelect.name, x.shape(), mask.shape());
  return index(expand(x, shape), {views::expand(mask, shape)});
}

const Tensor& masked_scatter_(const Tensor& x, const Tensor& mask, const Tensor& source) {
  MEZZO_CHECK(mask.dtype() == kBool && broadcasts_to(mask.shape(), x.shape()),
              "masked_scatter: ", "expected a bool mask for shape ", x.shape(), ", but got ",
              describe(mask));
  const Tensor everywhere = views::expand(mask, x.shape());
  const auto count = sum(everywhere).item<int64_t>();
  MEZZO_CHECK(count <= source.numel(), "masked_scatter: the mask picks ", count,
              " elements, but source ", source.shape(), " has fewer");
  return index_put_(x, {everywhere}, narrow(flatten(source), 0, 0, count));
}

}  // namespace mezzo
