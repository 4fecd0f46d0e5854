#pragma once

#include <tuple>

#include "mezzo/core/primitives/recurrent.h"

namespace mezzo {

/// [layers, batch, hidden] each. Undefined tensors are zeros; only an LSTM has a `cell`.
struct RecurrentState {
  Tensor hidden, cell;
};

struct RecurrentResult {
  /// [steps, batch, hidden], from the last layer.
  Tensor output;
  RecurrentState state;

  auto tensors() { return std::tie(output, state); }
};

void check_state_shape(const char* op, const RecurrentState& state, const Shape& expected);

/// Runs stacked layers over `input` [steps, batch, features]. `weights` holds weight_ih, weight_hh,
/// bias_ih and bias_hh for each layer, as in PyTorch; biases may be undefined.
RecurrentResult recurrent(prim::Cell cell, const Tensor& input, const RecurrentState& state,
                          const Tensors& weights);

}  // namespace mezzo
