#include "mezzo/ops/shorthands.h"

#include "mezzo/ops/index.h"
#include "mezzo/ops/join.h"
#include "mezzo/ops/reduction.h"
#include "mezzo/ops/statistics.h"
#include "mezzo/ops/view.h"

namespace mezzo {
namespace {

/// Each with leading dimensions of size 1, if it has fewer than `rank`.
Tensors of_at_least_rank(Tensors tensors, int rank) {
  for (Tensor& x : tensors) {
    while (x.dim() < rank) x = x.unsqueeze(0);
  }
  return tensors;
}

}  // namespace

Tensor max(const Tensor& x) { return amax(x); }
Tensor min(const Tensor& x) { return amin(x); }
Tensor median(const Tensor& x) { return median(flatten(x), 0).values; }

Tensor div(const Operand& a, const Operand& b, std::string_view rounding) {
  MEZZO_CHECK_AS(ValueError, rounding == "floor" || rounding == "trunc",
                 "div: the rounding must be 'floor' or 'trunc', but is '", rounding, '\'');
  return rounding == "floor" ? floor_divide(a, b) : trunc_divide(a, b);
}

bool equal(const Tensor& a, const Tensor& b) {
  return a.shape() == b.shape() && all(eq(a, b)).item<bool>();
}
bool allclose(const Tensor& a, const Tensor& b, double rtol, double atol, bool equal_nan) {
  return all(isclose(a, b, rtol, atol, equal_nan)).item<bool>();
}

Tensor norm(const Tensor& x, double p, const Shape& dims, bool keepdim) {
  return vector_norm(x, p, dims, keepdim);
}

Tensor trace(const Tensor& matrix) {
  MEZZO_CHECK(matrix.dim() == 2, "trace: expected a matrix, but got shape ", matrix.shape());
  return sum(diagonal(matrix));
}

Tensor diff(const Tensor& x, int64_t order, int64_t dim) {
  MEZZO_CHECK_AS(ValueError, order >= 0, "diff: the order must not be negative, but is ", order);
  Tensor result = x;
  for (int64_t i = 0; i < order && result.size(dim) > 0; ++i) {
    const Tensor later = result.slice(dim, 1), earlier = result.slice(dim, 0, -1);
    result = x.dtype() == kBool ? ne(later, earlier) : later - earlier;
  }
  return result.is(x) ? x.clone() : result;
}

Tensor take(const Tensor& x, const Tensor& positions) {
  MEZZO_CHECK(!is_mask(positions), "take: positions cannot be ", positions.dtype());
  return index(flatten(x), {positions});
}

Tensor masked_scatter(const Tensor& x, const Tensor& mask, const Tensor& source) {
  return masked_scatter_(x.clone(), mask, source);
}

Tensors split(const Tensor& x, const std::vector<int64_t>& sizes, int64_t dim) {
  return split_with_sizes(x, sizes, dim);
}
Tensor hstack(const Tensors& tensors) {
  return cat(of_at_least_rank(tensors, 1), !tensors.empty() && tensors[0].dim() > 1 ? 1 : 0);
}
Tensor vstack(const Tensors& tensors) { return cat(of_at_least_rank(tensors, 2)); }

Tensors meshgrid(const Tensors& vectors, std::string_view indexing) {
  MEZZO_CHECK_AS(ValueError, indexing == "ij" || indexing == "xy",
                 "meshgrid: indexing must be 'ij' or 'xy', but is '", indexing, '\'');
  Shape shape;
  for (const Tensor& x : vectors) {
    MEZZO_CHECK(x.dim() <= 1, "meshgrid: expected vectors, but got shape ", x.shape());
    shape.push_back(x.numel());
  }
  Tensors grids;
  for (int d = 0; d < shape.size(); ++d) {
    const Tensor grid =
        expand(vectors[d].reshape(Shape::filled(shape.size(), 1).with(d, shape[d])), shape);
    grids.push_back(indexing == "xy" && shape.size() > 1 ? grid.transpose(0, 1) : grid);
  }
  return grids;
}

std::shared_ptr<autograd::Node> grad_fn(const Tensor& x) {
  return is_leaf(x) ? nullptr : autograd::edge_of(x).node;
}

}  // namespace mezzo
