#pragma once

#include "mezzo/core/fields.h"

namespace mezzo::prim {

/// The dynamic programme of the CTC loss: the log-probabilities of the paths that reach each state
/// at each time, from the start or from the end. At each time a path stays, or moves on by one
/// state, or by two where it may. All tensors are contiguous.
struct CtcPaths {
  static constexpr const char* kName = "ctc_paths";

  bool forwards = true;
  /// Float32 or float64 [time, batch, states].
  Tensor emissions;
  /// Bool [batch, states + 2]: whether a path may come to a state from the second before it.
  Tensor skips;
  /// Int64 [batch, 1]. Beyond its length, an input's paths stay as they are.
  Tensor lengths, last_states;
  /// [time + 1, batch, states]. Paths set out from state 0 in the first row, or from the last state
  /// in the last.
  Tensor table;

  void visit(Fields& fields) {
    fields.settings(forwards);
    fields.read(emissions, skips, lengths, last_states);
    fields.write(table);
  }
};

using CtcFamily = Family<CtcPaths>;

}  // namespace mezzo::prim
