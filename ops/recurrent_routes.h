#pragma once

#include "mezzo/ops/join.h"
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

/// A stack's state, cut into layers. Their gradients are then joined by one copy, which a captured
/// loop can see through, and not summed from tensors that are mostly zeros.
class LayerStates {
 public:
  explicit LayerStates(const RecurrentState& state)
      : hidden_(cut(state.hidden)), cells_(cut(state.cell)) {}

  RecurrentState of(int64_t first, int64_t count) const {
    const auto joined = [&](const Tensors& all) {
      if (all.empty()) return Tensor();
      return count == 1 ? all[first]
                        : cat(Tensors(all.begin() + first, all.begin() + first + count));
    };
    return {joined(hidden_), joined(cells_)};
  }

 private:
  static Tensors cut(const Tensor& x) { return x.defined() ? split(x, 1, 0) : Tensors(); }

  Tensors hidden_, cells_;
};

}  // namespace mezzo
