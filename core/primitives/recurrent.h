#pragma once

#include "mezzo/core/fields.h"

namespace mezzo::prim {

/// The last two are Elman's cell with that nonlinearity.
enum class Cell : uint8_t { kLstm, kGru, kTanh, kRelu };

/// The geometry of stacked recurrent layers that run forwards in time. No size is 0.
struct RecurrentStack {
  Cell cell = Cell::kLstm;
  /// The type of the GEMMs and of all sequences and states.
  DType dtype = kFloat32;
  int64_t steps = 0, batch = 0, input_size = 0, hidden_size = 0, layers = 0;
  /// Whether a backward pass may follow.
  bool training = false;
  bool allow_tf32 = false;

  /// Each layer has PyTorch's weight_ih, weight_hh, bias_ih and bias_hh, in that order.
  static constexpr int64_t kWeightsPerLayer = 4;
  bool is_elman() const { return cell == Cell::kTanh || cell == Cell::kRelu; }
  int64_t gates() const { return cell == Cell::kLstm ? 4 : cell == Cell::kGru ? 3 : 1; }
  /// How many values of each unit and step the backward pass needs.
  int64_t kept_values() const { return is_elman() ? 1 : 4; }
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

/// What a CellLoop and its backward pass both take. Tensors are contiguous and of the stack's dtype
/// unless they say otherwise. Below, `units` is the hidden size and `rows` is that times the gates,
/// each rounded up to kRowMultiple.
struct CellLayers {
  static constexpr int64_t kRowMultiple = 8;

  RecurrentStack stack;
  /// From the last step to the first.
  bool reverse = false;
  /// Optional, int64 [batch]. Beyond its length a sequence keeps its state and outputs zeros.
  Tensor lengths;
  /// Extended with zeros to multiples of kRowMultiple, with any strides. Biases may be undefined.
  /// A single layer may lack weight_ih: its input is then the result of that GEMM.
  Tensors weights;
  /// Each step's state before it, [layers, steps, batch, units]. Padded with zeros.
  Tensor previous;
  /// For training only: an LSTM's cells, like `previous` but in the compute type, and the kept
  /// values of each entry of `previous`. LSTM: its gates. GRU: those, and the candidate's recurrent
  /// part. Elman's cell: its output.
  Tensor cells, gates;

  bool multiplies_input() const { return weights[0].defined(); }
  void visit_given(Fields& fields) {
    stack.visit(fields);
    fields.settings(reverse);
    fields.read(lengths, weights);
  }
};

/// Recurrence, less the work that need not wait for the previous step. That is left to ordinary
/// GEMMs and sums, which a captured step can join across calls or run alongside.
struct CellLoop {
  static constexpr const char* kName = "cell_loop";
  CellLayers layers;
  /// [steps, batch, features], padded like weight_ih's rows; or the GEMM, with no padding.
  Tensor x;
  /// Optional, [layers, batch, hidden].
  Tensor h0, c0;
  /// The outputs of all layers but the last, laid out like `previous`. Then, for a 16-bit stack
  /// whose `x` is float32 and no wider than that, one more part for `x` as it is rounded.
  Tensor between;
  Tensor y, hn, cn;

  void visit(Fields& fields) {
    layers.visit_given(fields);
    fields.read(x, h0, c0);
    fields.write(layers.previous, layers.cells, layers.gates, between, y, hn, cn);
  }
};

/// Undefined incoming gradients are zero, and undefined outputs are not wanted.
struct CellLoopBackward {
  static constexpr const char* kName = "cell_loop_backward";
  CellLayers layers;
  /// `dy` has any strides.
  Tensor dy, dhn, dcn;
  /// Of the results of the input and recurrent GEMMs: [layers, steps, batch, rows], padded with
  /// zeros. Only a GRU has the second, as elsewhere they are equal.
  Tensor dx_gates, dh_gates;
  /// With no padding, in the stack's dtype or its compute type. Only where weight_ih is given.
  Tensor dx;
  Tensor dh0, dc0;

  const Tensor& recurrent_gradients() const { return dh_gates.defined() ? dh_gates : dx_gates; }
  void visit(Fields& fields) {
    layers.visit_given(fields);
    fields.read(layers.previous, layers.cells, layers.gates, dy, dhn, dcn);
    fields.write(dx_gates, dh_gates, dx, dh0, dc0);
  }
};

using RecurrentFamily = Family<Recurrence, RecurrenceBackward, CellLoop, CellLoopBackward>;

}  // namespace mezzo::prim
