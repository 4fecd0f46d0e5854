#pragma once

#include "mezzo/core/primitives/basic.h"

/// Differentiable Gather and Scatter, for the ops that are built on them. Shapes are trusted.
namespace mezzo {

/// Records that `values` holds the elements of `x` that `lookup` names. Its shape may lack a
/// dimension of size 1 that the index has. If they are known to be `distinct`, the gradient has
/// nothing to add up.
Tensor record_picked(const Tensor& values, const Tensor& x, const prim::Lookup& lookup,
                     bool distinct = false);

/// The elements of `x` that `lookup` names, in the memory order of `x`.
Tensor pick(const Tensor& x, const prim::Lookup& lookup);

/// Writes or adds `source`, converted and broadcast to the index, where `lookup` says.
const Tensor& put_(const Tensor& target, prim::Lookup lookup, const Operand& source,
                   bool accumulate);

}  // namespace mezzo
