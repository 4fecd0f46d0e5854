#pragma once

#include "mezzo/ops/packed_sequence.h"
#include "mezzo/ops/recurrent.h"

namespace mezzo {

using CellKind = prim::Cell;

/// How many blocks of `hidden_size` rows a cell's weights have.
int64_t gates_of(CellKind kind);

struct RecurrentSettings {
  /// Acts between layers.
  double dropout = 0;
  bool bidirectional = false;
  /// Of each sequence, if they differ. The output beyond a sequence's end is zero.
  Lengths lengths = {};
  /// The same as integers [batch] that the host never reads, so that the call can be captured.
  Tensor device_lengths = {};
};

/// As `recurrent`, with more settings. With two directions, each layer has the weights and
/// states of the forward one and then those of the reverse one, and their outputs side by side.
RecurrentResult recurrent_layers(CellKind kind, const Tensor& input, const RecurrentState& state,
                                 const Tensors& weights, const RecurrentSettings& settings = {});

}  // namespace mezzo
