#pragma once

#include "mezzo/ops/recurrent_layers.h"

namespace mezzo::nn {

/// As `recurrent_layers` for LSTMs, with each hidden state narrowed by the matrix that
/// `projections` has for its layer and direction (Sak et al., 2014). It runs step by step, on
/// ordinary ops.
RecurrentResult projected_lstm(const Tensor& input, const RecurrentState& state,
                               const Tensors& weights, const Tensors& projections,
                               const RecurrentSettings& settings);

}  // namespace mezzo::nn
