#include "mezzo/models/lstm_lm.h"

#include "mezzo/ops/random.h"

namespace mezzo::models {

LstmLm::LstmLm(const LstmLmOptions& options)
    : options(options),
      word(add<nn::Embedding>("word", options.vocab_size, options.hidden_size)),
      lstm(add<nn::LSTM>("lstm", nn::RecurrentOptions{.input_size = options.hidden_size,
                                                      .hidden_size = options.hidden_size,
                                                      .num_layers = options.num_layers,
                                                      .dropout = options.dropout})),
      drop(add<nn::Dropout>("drop", options.dropout)),
      out(add<nn::Linear>("out", options.hidden_size, options.vocab_size)) {
  for (const Tensor& parameter : parameters())
    uniform_(parameter.detach(), -options.init_range, options.init_range);
}

RecurrentResult LstmLm::forward(const Tensor& words, const RecurrentState& state) {
  const RecurrentResult hidden = lstm(drop(word(words)), state);
  return {out(drop(hidden.output)), hidden.state};
}

}  // namespace mezzo::models
