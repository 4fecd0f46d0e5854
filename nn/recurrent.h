#pragma once

#include "mezzo/nn/module.h"
#include "mezzo/ops/recurrent_layers.h"

namespace mezzo::nn {

/// A cell has no use for the options that concern layers and sequences.
struct RecurrentOptions {
  int64_t input_size = 0, hidden_size = 0, num_layers = 1;
  bool bias = true;
  bool batch_first = false;
  double dropout = 0;
  bool bidirectional = false;
  /// Above 0, an LSTM's hidden states are projected to this width.
  int64_t proj_size = 0;
  /// For RNN and RNNCell: "tanh" or "relu".
  std::string nonlinearity = "tanh";
};

struct PackedResult {
  PackedSequence output;
  RecurrentState state;

  auto tensors() { return std::tie(output.data, state); }
};

/// Raises for options that make no sense.
void check_recurrent_options(const RecurrentOptions& options);
/// Elman's cell with "tanh" or "relu".
CellKind elman_cell(const std::string& nonlinearity);
/// Of weight_ih, weight_hh, bias_ih, bias_hh and any weight_hr in one layer.
std::array<Shape, 5> recurrent_shapes(CellKind kind, const RecurrentOptions& options,
                                      int64_t layer);

/// What recurrent layers or a cell calculate from their weights, as Recurrent and RecurrentCell
/// describe it.
struct RecurrentFunction {
  RecurrentResult on_padded(const Tensor& input, const RecurrentState& state,
                            const Tensor& lengths) const;
  PackedResult on_packed(const PackedSequence& input, const RecurrentState& state) const;
  RecurrentState on_step(const Tensor& input, const RecurrentState& state) const;

  CellKind kind;
  /// As `recurrent_layers` takes them.
  Tensors weights;
  double dropout = 0;
  bool bidirectional = false, batch_first = false;
  /// For `projected_lstm`.
  Tensors projections;
};

/// The parameters of recurrent layers or of a cell.
class RecurrentBase : public Module {
 public:
  void reset_parameters();
  CellKind kind() const;

  RecurrentOptions options;

 protected:
  /// Without `gated`, the cell is Elman's.
  RecurrentBase(std::optional<CellKind> gated, const RecurrentOptions& options);
  /// Registers the parameters of one layer and direction, with `suffix` after their names.
  void add_weights(int64_t layer, const std::string& suffix, bool list_absent_biases);
  RecurrentFunction function() const;

 private:
  std::optional<CellKind> gated_;
  /// In the order that `recurrent_layers` takes them; null for a bias that is off.
  std::vector<const Tensor*> slots_, projections_;
};

/// What LSTM, GRU and RNN share. States are [layers * directions, batch, hidden].
class Recurrent : public RecurrentBase {
 public:
  /// Takes [steps, batch, features], or [steps, features] with states that have no batch either.
  /// With `lengths` [batch], outputs beyond a sequence's end are zero, its final state is the one
  /// at that end, and the reverse direction starts there.
  RecurrentResult forward(const Tensor& input, const RecurrentState& state = {},
                          const Tensor& lengths = {});
  PackedResult forward(const PackedSequence& input, const RecurrentState& state = {});
  template <class... Arguments>
  auto operator()(const Arguments&... arguments) {
    return call(*this, arguments...);
  }

 protected:
  Recurrent(std::optional<CellKind> gated, const RecurrentOptions& options);
};

/// What LSTMCell, GRUCell and RNNCell share.
class RecurrentCell : public RecurrentBase {
 public:
  /// One step. Takes [batch, features] with states [batch, hidden], or both without the batch.
  RecurrentState forward(const Tensor& input, const RecurrentState& state = {});
  template <class... Arguments>
  auto operator()(const Arguments&... arguments) {
    return call(*this, arguments...);
  }

 protected:
  RecurrentCell(std::optional<CellKind> gated, const RecurrentOptions& options);
};

class LSTM : public Recurrent {
 public:
  explicit LSTM(const RecurrentOptions& options) : Recurrent(CellKind::kLstm, options) {}
  LSTM(int64_t input_size, int64_t hidden_size, int64_t num_layers = 1)
      : LSTM(RecurrentOptions{input_size, hidden_size, num_layers}) {}
};

class LSTMCell : public RecurrentCell {
 public:
  explicit LSTMCell(const RecurrentOptions& options) : RecurrentCell(CellKind::kLstm, options) {}
  LSTMCell(int64_t input_size, int64_t hidden_size)
      : LSTMCell(RecurrentOptions{input_size, hidden_size}) {}
};

class GRU : public Recurrent {
 public:
  explicit GRU(const RecurrentOptions& options) : Recurrent(CellKind::kGru, options) {}
  GRU(int64_t input_size, int64_t hidden_size, int64_t num_layers = 1)
      : GRU(RecurrentOptions{input_size, hidden_size, num_layers}) {}
};

class GRUCell : public RecurrentCell {
 public:
  explicit GRUCell(const RecurrentOptions& options) : RecurrentCell(CellKind::kGru, options) {}
  GRUCell(int64_t input_size, int64_t hidden_size)
      : GRUCell(RecurrentOptions{input_size, hidden_size}) {}
};

class RNN : public Recurrent {
 public:
  explicit RNN(const RecurrentOptions& options) : Recurrent(std::nullopt, options) {}
  RNN(int64_t input_size, int64_t hidden_size, int64_t num_layers = 1)
      : RNN(RecurrentOptions{input_size, hidden_size, num_layers}) {}
};

class RNNCell : public RecurrentCell {
 public:
  explicit RNNCell(const RecurrentOptions& options) : RecurrentCell(std::nullopt, options) {}
  RNNCell(int64_t input_size, int64_t hidden_size)
      : RNNCell(RecurrentOptions{input_size, hidden_size}) {}
};

}  // namespace mezzo::nn
