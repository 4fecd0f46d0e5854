#pragma once

#include "mezzo/core/primitives/basic.h"

/// The everyday ways to dispatch Gather and Scatter. None of them reaches the tape.
namespace mezzo {

/// A new contiguous tensor of the shape of the lookup's index.
Tensor gathered(const Tensor& source, prim::Lookup lookup);

/// Adds `source`, broadcast to the index, into `target`. Sums are taken in at least 32 bits.
void scatter_add_into(const Tensor& target, prim::Lookup lookup, const Tensor& source);

/// The dtype in which to keep such sums for a `dtype` tensor of `shape`. Where a lookup reaches few
/// of its elements, widening them all would cost more than the additions.
DType dtype_for_sums(DType dtype, const Shape& shape, const prim::Lookup& lookup);

/// Spreads a vector of positions over `shape`, so that it picks whole slices along `dim`.
Tensor slice_positions(const Tensor& positions, const Shape& shape, int dim);

void check_index_dtype(std::string_view op, const Tensor& index);

}  // namespace mezzo
