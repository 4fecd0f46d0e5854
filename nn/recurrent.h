#pragma once

#include "mezzo/nn/module.h"
#include "mezzo/ops/recurrent.h"

namespace mezzo::nn {

struct RecurrentOptions {
  int64_t input_size = 0, hidden_size = 0, num_layers = 1;
  bool bias = true;
  bool batch_first = false;
  double dropout = 0;
};

/// What LSTM and GRU share.
class Recurrent : public Module {
 public:
  void reset_parameters();
  /// Takes [steps, batch, features], or [steps, features] with states that have no batch either.
  RecurrentResult forward(const Tensor& input, const RecurrentState& state = {});

  RecurrentOptions options;

 protected:
  Recurrent(prim::Cell cell, const RecurrentOptions& options);

 private:
  Tensors weights() const;

  prim::Cell cell_;
  /// In the order that `recurrent` takes them; null for a bias that is off.
  std::vector<const Tensor*> slots_;
};

class LSTM : public Recurrent {
 public:
  explicit LSTM(const RecurrentOptions& options) : Recurrent(prim::Cell::kLstm, options) {}
  LSTM(int64_t input_size, int64_t hidden_size, int64_t num_layers = 1)
      : LSTM(RecurrentOptions{input_size, hidden_size, num_layers}) {}
};

class GRU : public Recurrent {
 public:
  explicit GRU(const RecurrentOptions& options) : Recurrent(prim::Cell::kGru, options) {}
  GRU(int64_t input_size, int64_t hidden_size, int64_t num_layers = 1)
      : GRU(RecurrentOptions{input_size, hidden_size, num_layers}) {}
};

}  // namespace mezzo::nn
