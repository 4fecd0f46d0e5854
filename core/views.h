#pragma once

#include <optional>

#include "mezzo/core/tensor.h"

/// Layout arithmetic, for backends and gradients. Arguments are trusted and nothing reaches the
/// tape; the checked, differentiable forms are in ops/view.h.
namespace mezzo::views {

Tensor slice(const Tensor& x, int dim, int64_t start, int64_t length, int64_t step = 1);
Tensor select(const Tensor& x, int dim, int64_t index);
/// The leading `shape[d]` entries of each dimension.
Tensor corner(const Tensor& x, const Shape& shape);
Tensor permute(const Tensor& x, const Shape& dims);
Tensor transpose(const Tensor& x, int dim0, int dim1);
/// Swaps the last two dimensions.
Tensor transposed(const Tensor& x);
Tensor unsqueeze(const Tensor& x, int dim);
Tensor expand(const Tensor& x, const Shape& shape);
/// Without the repeats that broadcasting makes: such dimensions get size 1.
Tensor distinct(const Tensor& x);
/// Has a negative stride, so copy it before a user sees it.
Tensor flip(const Tensor& x, int dim);

/// A view where the strides allow one, else nothing.
std::optional<Tensor> try_reshape(const Tensor& x, const Shape& shape);
/// A view where the strides allow one, else a copy.
Tensor reshape(const Tensor& x, const Shape& shape);
/// Reshapes to a matrix that keeps the last dimension.
Tensor as_rows(const Tensor& x);

/// The strides that read `layout` as if it were broadcast to `shape`.
Shape broadcast_strides(const Layout& layout, const Shape& shape);

}  // namespace mezzo::views
