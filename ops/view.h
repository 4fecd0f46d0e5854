#pragma once

#include "mezzo/core/tensor.h"

namespace mezzo {

/// One size may be -1. Where the nominal strides allow no view, as for a flattened transpose, the
/// result is a copy that refuses to be written, and to be read once `x` has been.
Tensor view(const Tensor& x, const Shape& shape);
/// The same memory, as elements of `dtype`. If their sizes differ, so does the last dimension's.
/// Gradients do not pass through it.
Tensor view_as_dtype(const Tensor& x, DType dtype);
/// A view where the nominal strides allow one, else a copy.
Tensor reshape(const Tensor& x, const Shape& shape);
/// For an op that only reads the result, so that it may share memory wherever that saves a copy.
/// `shape` is trusted.
Tensor reshape_for_reading(const Tensor& x, const Shape& shape);
Tensor flatten(const Tensor& x, int64_t start_dim = 0, int64_t end_dim = -1);
Tensor unflatten(const Tensor& x, int64_t dim, const Shape& sizes);
Tensor unsqueeze(const Tensor& x, int64_t dim);
/// Drops those of `dims` that have size 1; without `dims`, all that do.
Tensor squeeze(const Tensor& x, const std::optional<Shape>& dims = {});

Tensor permute(const Tensor& x, const Shape& dims);
Tensor transpose(const Tensor& x, int64_t dim0, int64_t dim1);
Tensor movedim(const Tensor& x, const Shape& source, const Shape& destination);
/// A size of -1 keeps the dimension as it is.
Tensor expand(const Tensor& x, const Shape& shape);

/// As Python's start:end:step, with a positive step.
Tensor slice(const Tensor& x, int64_t dim, int64_t start, int64_t end, int64_t step = 1);
Tensor narrow(const Tensor& x, int64_t dim, int64_t start, int64_t length);
Tensor select(const Tensor& x, int64_t dim, int64_t index);

/// Replaces two dimensions by their diagonal, which comes last.
Tensor diagonal(const Tensor& x, int64_t offset = 0, int64_t dim1 = 0, int64_t dim2 = 1);
/// Windows along `dim`, in a new last dimension. If they overlap, they refuse to be written.
Tensor unfold(const Tensor& x, int64_t dim, int64_t size, int64_t step);
/// Any view of the memory of `x`. `offset` counts from the start of that memory.
Tensor as_strided(const Tensor& x, const Shape& shape, const Shape& strides,
                  std::optional<int64_t> offset = {});

/// Makes every handle of `x` stand for `view_of(x)`, as `squeeze_` does.
const Tensor& become_view(const Tensor& x, const std::function<Tensor(const Tensor&)>& view_of);

}  // namespace mezzo
