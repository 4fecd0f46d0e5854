#include "mezzo/ops/rearrange.h"

#include "mezzo/autograd/higher_order.h"
#include "mezzo/core/copy.h"
#include "mezzo/core/map.h"
#include "mezzo/core/nominal_layout.h"
#include "mezzo/core/views.h"
#include "mezzo/ops/convert.h"
#include "mezzo/ops/creation.h"
#include "mezzo/ops/gather.h"
#include "mezzo/ops/join.h"
#include "mezzo/ops/keeping_op.h"
#include "mezzo/ops/logic.h"
#include "mezzo/ops/ordering.h"
#include "mezzo/ops/reduction.h"
#include "mezzo/ops/require.h"
#include "mezzo/ops/scan.h"
#include "mezzo/ops/view.h"

namespace mezzo {
namespace {

const KeepingOp kFlip("flip");

/// Repeats each dimension `counts` times: as a whole, or with `interleaved` entry by entry.
Tensor repeated(const char* op, Tensor x, const Shape& counts, bool interleaved) {
  Shape shape = x.shape(), spread = x.shape();
  for (int d = x.dim() - 1; d >= 0; --d) {
    MEZZO_CHECK(counts[d] >= 0 && !__builtin_mul_overflow(shape[d], counts[d], &shape[d]), op,
                ": cannot repeat a dimension ", counts[d], " times");
    if (counts[d] == 1) continue;
    x = unsqueeze(x, interleaved ? d + 1 : d);
    spread.insert(interleaved ? d + 1 : d, counts[d]);
  }
  return view(clone(expand(x, spread), MemoryFormat::kContiguous), shape);
}

Tensor triangle(const char* op, const Tensor& x, int64_t offset, bool upper) {
  MEZZO_CHECK(x.dim() >= 2, op, ": expected matrices, but got shape ", x.shape());
  const Tensor dropped = empty({x.size(-2), x.size(-1)}, kBool, x.device());
  const auto outside = [](Expr row, Expr column, Expr k, Expr above) {
    return where(above, column - row < k, k < column - row);
  };
  store(dropped, formula(outside, Operand::coordinate(0), Operand::coordinate(1), offset, upper));
  return masked_fill(x, dropped, 0);
}

}  // namespace

Tensor flip(const Tensor& x, const Shape& dims) {
  const auto flipped = [chosen = wrap_dims(kFlip.name, dims, x.dim())](const Tensor& source) {
    Tensor reversed = source;
    for (int d = 0; d < source.dim(); ++d) {
      if (chosen.contains(d)) reversed = views::flip(reversed, d);
    }
    return Tensor(inherit_nominal_strides(copy_of(reversed), source));
  };
  return record(kFlip.name, flipped(x), {x}, autograd::linear_backward(flipped, flipped));
}

Tensor rot90(const Tensor& x, int64_t quarters, const Shape& dims) {
  MEZZO_CHECK(x.dim() >= 2 && wrap_dims("rot90", dims, x.dim()).size() == 2, "rot90: ", dims,
              " must name two dimensions of shape ", x.shape());
  const int64_t turns = (quarters % 4 + 4) % 4;
  if (turns % 2 == 0) return flip(x, turns == 0 ? Shape() : dims);
  return transpose(flip(x, {dims[turns == 1 ? 1 : 0]}), dims[0], dims[1]);
}

Tensor roll(const Tensor& x, const Shape& shifts, const Shape& dims) {
  MEZZO_CHECK(shifts.size() == std::max(dims.size(), 1), "roll: shifts ", shifts,
              " do not pair with dimensions ", dims);
  if (dims.empty()) return view(roll(flatten(x), shifts, {0}), x.shape());
  Tensor result = x;
  for (int i = 0; i < dims.size(); ++i) {
    const int64_t size = x.size(dims[i]), moved = size > 0 ? (shifts[i] % size + size) % size : 0;
    const Tensors parts = split_with_sizes(result, {size - moved, moved}, dims[i]);
    result = cat({parts[1], parts[0]}, dims[i]);
  }
  return result;
}

Tensor repeat(const Tensor& x, const Shape& counts) {
  MEZZO_CHECK(counts.size() >= x.dim(), "repeat: ", counts, " has fewer entries than shape ",
              x.shape());
  if (counts.size() > x.dim()) return repeat(unsqueeze(x, 0), counts);
  return repeated("repeat", x, counts, /*interleaved=*/false);
}

Tensor tile(const Tensor& x, const Shape& counts) {
  Shape all = counts;
  while (all.size() < x.dim()) all.insert(0, 1);
  return repeat(x, all);
}

Tensor repeat_interleave(const Tensor& x, const Operand& counts, std::optional<int64_t> dim,
                         std::optional<int64_t> total) {
  if (!dim || x.dim() == 0) return repeat_interleave(flatten(x), counts, 0, total);
  const int d = wrap_dim("repeat_interleave", *dim, x.dim());
  const DType kind = counts.is_tensor() ? counts.tensor.dtype() : counts.scalar.dtype();
  MEZZO_CHECK(!is_floating(kind), "repeat_interleave: the counts must be integers, but are ", kind);
  if (!counts.is_tensor()) {
    const Shape each = Shape::filled(x.dim(), 1).with(d, counts.scalar.to<int64_t>());
    Tensor result = repeated("repeat_interleave", x, each, /*interleaved=*/true);
    MEZZO_CHECK(!total || *total == result.size(d), "repeat_interleave: output_size is ", *total,
                ", but the counts add up to ", result.size(d));
    return result;
  }
  MEZZO_CHECK(broadcasts_to(counts.tensor.shape(), {x.size(d)}), "repeat_interleave: counts ",
              counts.tensor.shape(), " do not fit dimension ", d, " of shape ", x.shape());
  const Tensor each = views::expand(on_device(counts.tensor, x.device()), {x.size(d)});
  const Tensor needed = sum(each);
  const int64_t size = total ? *total : needed.item<int64_t>();
  require_all(logical_and(all(each >= 0), needed == size),
              "repeat_interleave: a count is negative, or output_size is not their sum");
  return index_select(x, d,
                      searchsorted(cumsum(each, 0), arange(0, size, 1, {}, x.device()), true));
}

Tensor tril(const Tensor& x, int64_t offset) { return triangle("tril", x, offset, false); }
Tensor triu(const Tensor& x, int64_t offset) { return triangle("triu", x, offset, true); }

Tensor diag_embed(const Tensor& x, int64_t offset, int64_t dim1, int64_t dim2) {
  MEZZO_CHECK(x.dim() > 0, "diag_embed: a scalar tensor is no diagonal");
  Shape shape = x.shape();
  shape.back() += std::abs(offset);
  shape.push_back(shape.back());
  Tensor result = zeros(shape, x.dtype(), x.device());
  copy_(diagonal(result, offset, -2, -1), x);
  return dim1 == -2 && dim2 == -1 ? result : contiguous(movedim(result, {-2, -1}, {dim1, dim2}));
}

Tensor diag(const Tensor& x, int64_t offset) {
  MEZZO_CHECK(x.dim() == 1 || x.dim() == 2, "diag: expected a vector or a matrix, but got shape ",
              x.shape());
  return x.dim() == 1 ? diag_embed(x, offset) : clone(diagonal(x, offset));
}

}  // namespace mezzo
