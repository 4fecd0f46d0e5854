#pragma once

#include "mezzo/ops/op.h"
#include "mezzo/ops/recurrent.h"

/// The two ways in which `recurrent` runs a stack, whose arguments `checked_stack` has passed.
namespace mezzo {

constexpr int64_t kPerLayer = prim::RecurrentStack::kWeightsPerLayer;

const Op& op_of(prim::Cell cell);

prim::RecurrentStack checked_stack(prim::Cell cell, const Tensor& input,
                                   const RecurrentState& state, const Tensors& weights);

bool prefers_cell_loops(const prim::RecurrentStack& stack, Device device);

/// As CellLoop primitives among ordinary GEMMs and sums.
RecurrentResult cell_loops(const prim::RecurrentStack& stack, const Tensor& input,
                           const RecurrentState& state, const Tensors& weights,
                           const Tensor& lengths = {}, bool reverse = false);

/// As one Recurrence primitive.
RecurrentResult library_stack(const prim::RecurrentStack& stack, const Tensor& input,
                              const RecurrentState& state, const Tensors& weights);

}  // namespace mezzo
