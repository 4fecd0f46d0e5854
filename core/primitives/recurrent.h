#pragma once

#include "mezzo/core/fields.h"

namespace mezzo::prim {

enum class Cell : uint8_t { kLstm, kGru };

/// The geometry of stacked recurrent layers that run forwards in time. No size is 0.
struct RecurrentStack {
  Cell cell = Cell::kLstm;
  /// The type of the products and of all sequences and states.
  DType dtype = kFloat32;
  int64_t steps = 0, batch = 0, input_size = 0, hidden_size = 0, layers = 0;
  /// Whether a backward pass may follow.
  bool training = false;
  bool allow_tf32 = false;

  /// Each layer has PyTorch's weight_ih, weight_hh, bias_ih and bias_hh, in that order.
  static constexpr int64_t kWeightsPerLayer = 4;
  int64_t gates() const { return cell == Cell::kLstm ? 4 : 3; }
  void visit(Fields& fields) const {
    fields.settings(cell, dtype, steps, batch, input_size, hidden_size, layers, training,
                    allow_tf32);
  }
  friend auto operator<=>(const RecurrentStack&, const RecurrentStack&) = default;
};

/// Sequences are [steps, batch, size] and states [layers, batch, hidden]; outputs are contiguous.
/// Inputs may have any floating dtype. Undefined states and biases are zero.
struct Recurrence {
  static constexpr const char* kName = "recurrence";
  RecurrentStack stack;
  Tensor x, h0, c0;
  Tensors weights;
  Tensor y, hn, cn;
  /// All that the backward pass needs, in Backend::reserve_bytes bytes of a private format.
  Tensor reserve;

  void visit(Fields& fields) {
    stack.visit(fields);
    fields.read(x, h0, c0, weights);
    fields.write(y, hn, cn, reserve);
  }
};

/// Undefined incoming gradients are zero, and undefined outputs are not wanted.
struct RecurrenceBackward {
  static constexpr const char* kName = "recurrence_backward";
  RecurrentStack stack;
  /// Used up: a second pass needs a copy.
  Tensor reserve;
  Tensor dy, dhn, dcn;
  Tensor dx, dh0, dc0;
  Tensors dweights;

  void visit(Fields& fields) {
    stack.visit(fields);
    fields.read(dy, dhn, dcn);
    fields.update(reserve);
    fields.write(dx, dh0, dc0, dweights);
  }
};

using RecurrentFamily = Family<Recurrence, RecurrenceBackward>;

}  // namespace mezzo::prim
