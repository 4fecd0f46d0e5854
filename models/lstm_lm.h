#pragma once

#include "mezzo/nn/dropout.h"
#include "mezzo/nn/embedding.h"
#include "mezzo/nn/linear.h"
#include "mezzo/nn/recurrent.h"

namespace mezzo::models {

/// The defaults are the medium model of Zaremba, Sutskever and Vinyals (2014, arXiv 1409.2329).
struct LstmLmOptions {
  int64_t vocab_size = 10000, hidden_size = 650, num_layers = 2;
  /// On every connection that is not recurrent.
  double dropout = 0.5;
  /// All parameters start uniform within this of zero.
  double init_range = 0.05;
};

/// A word-level language model.
class LstmLm : public nn::Module {
 public:
  explicit LstmLm(const LstmLmOptions& options = {});

  /// From words [steps, batch] to logits [steps, batch, vocab] for the words that follow.
  RecurrentResult forward(const Tensor& words, const RecurrentState& state = {});

  LstmLmOptions options;
  nn::Child<nn::Embedding> word;
  nn::Child<nn::LSTM> lstm;
  nn::Child<nn::Dropout> drop;
  nn::Child<nn::Linear> out;
};

}  // namespace mezzo::models
