#pragma once

#include "mezzo/core/tensor.h"

namespace mezzo {

/// One size may be -1. Raises if the strides allow no view.
Tensor view(const Tensor& x, const Shape& shape);
/// A view where the strides allow one, else a copy.
Tensor reshape(const Tensor& x, const Shape& shape);
Tensor flatten(const Tensor& x, int64_t start_dim = 0, int64_t end_dim = -1);
Tensor unsqueeze(const Tensor& x, int64_t dim);
/// Drops those of `dims` that have size 1; without `dims`, all that do.
Tensor squeeze(const Tensor& x, const std::optional<Shape>& dims = {});

Tensor permute(const Tensor& x, const Shape& dims);
Tensor transpose(const Tensor& x, int64_t dim0, int64_t dim1);
/// A size of -1 keeps the dimension as it is.
Tensor expand(const Tensor& x, const Shape& shape);

/// As Python's start:end:step, with a positive step.
Tensor slice(const Tensor& x, int64_t dim, int64_t start, int64_t end, int64_t step = 1);
Tensor narrow(const Tensor& x, int64_t dim, int64_t start, int64_t length);
Tensor select(const Tensor& x, int64_t dim, int64_t index);

}  // namespace mezzo
