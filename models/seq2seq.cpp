#include "mezzo/models/seq2seq.h"

#include <cmath>

#include "mezzo/models/beam_search.h"
#include "mezzo/ops/ops.h"

namespace mezzo::models {
namespace {

const Seq2SeqOptions& checked(const Seq2SeqOptions& options) {
  MEZZO_CHECK_AS(ValueError, options.cell == "gru" || options.cell == "lstm",
                 "Seq2Seq: cell must be 'gru' or 'lstm', but is '", options.cell, "'");
  MEZZO_CHECK_AS(ValueError, options.attention == "dot" || options.attention == "additive",
                 "Seq2Seq: attention must be 'dot' or 'additive', but is '", options.attention,
                 "'");
  MEZZO_CHECK_AS(ValueError,
                 std::min(options.source_vocab_size, options.target_vocab_size) > Seq2Seq::kEnd,
                 "Seq2Seq: a vocabulary needs room for the marks of padding, start and end");
  return options;
}

std::shared_ptr<nn::Recurrent> layers_for(const Seq2SeqOptions& options, bool bidirectional) {
  const nn::RecurrentOptions layers{.input_size = options.embedding_size,
                                    .hidden_size = options.hidden_size,
                                    .num_layers = options.num_layers,
                                    .dropout = options.num_layers > 1 ? options.dropout : 0,
                                    .bidirectional = bidirectional};
  if (options.cell == "lstm") return std::make_shared<nn::LSTM>(layers);
  return std::make_shared<nn::GRU>(layers);
}

void check_sentences(const char* name, const Tensor& words) {
  MEZZO_CHECK(words.dim() == 2 && words.numel() > 0, "Seq2Seq: the ", name,
              " must be words [steps, batch], but has shape ", words.shape());
}

template <class Change>
RecurrentState changed(const RecurrentState& state, const Change& change) {
  return {change(state.hidden), state.cell.defined() ? change(state.cell) : Tensor()};
}

}  // namespace

Seq2Seq::Seq2Seq(const Seq2SeqOptions& options)
    : options(checked(options)),
      source_words(
          add<nn::Embedding>("source_words", options.source_vocab_size, options.embedding_size)),
      target_words(
          add<nn::Embedding>("target_words", options.target_vocab_size, options.embedding_size)),
      encoder(register_module("encoder", layers_for(options, options.bidirectional))),
      decoder(register_module("decoder", layers_for(options, /*bidirectional=*/false))),
      remember(add<nn::Linear>("remember", (options.bidirectional ? 2 : 1) * options.hidden_size,
                               options.hidden_size)),
      combine(add<nn::Linear>("combine", 2 * options.hidden_size, options.embedding_size)),
      drop(add<nn::Dropout>("drop", options.dropout)),
      bias(register_parameter("bias", zeros({options.target_vocab_size}))) {
  if (options.attention == "additive") {
    key = add<nn::Linear>("key", options.hidden_size, options.hidden_size);
    query = add<nn::Linear>("query", options.hidden_size, options.hidden_size, /*bias=*/false);
    score = add<nn::Linear>("score", options.hidden_size, 1, /*bias=*/false);
  }
  // Rows of length 1 give the shared output layer small logits to start from.
  for (const auto& table : {source_words, target_words})
    normal_(table->weight.detach(), 0, 1 / std::sqrt(options.embedding_size));
}

Tensor Seq2Seq::embed(const nn::Child<nn::Embedding>& table, const Tensor& words) {
  return drop(table(words) * std::sqrt(options.embedding_size));
}

Seq2Seq::Encoded Seq2Seq::encode(const Tensor& source) {
  check_sentences("source", source);
  const Tensor visible = source != kPadding;
  const RecurrentResult read =
      encoder(embed(source_words, source), RecurrentState(), maximum(sum(visible, {0}), 1));
  const Tensor values = transpose(remember(drop(read.output)), 0, 1);
  const auto join_directions = [&](const Tensor& x) {
    return options.bidirectional ? mean(unflatten(x, 0, {-1, 2}), {1}) : x;
  };
  return {{key ? (*key)(values) : values, values, unsqueeze(transpose(visible, 0, 1), 1)},
          changed(read.state, join_directions)};
}

Tensor Seq2Seq::look_back(const Tensor& queries, const Memory& memory) {
  Tensor context;
  if (score) {
    const Tensor pairs = tanh(unsqueeze((*query)(queries), 2) + unsqueeze(memory.keys, 1));
    const Tensor scores =
        mezzo::to(squeeze((*score)(pairs), Shape{3}), compute_type(pairs.dtype()));
    const Tensor weights = softmax(where(memory.visible, scores, -1e30), 2);
    context = bmm(mezzo::to(weights, memory.values.dtype()), memory.values);
  } else {
    context = scaled_dot_product_attention(queries, memory.keys, memory.values,
                                           {.attn_mask = memory.visible});
  }
  return tanh(combine(drop(cat({queries, context}, 2))));
}

Tensor Seq2Seq::logits_of(const Tensor& features) {
  return linear(drop(features), target_words->weight, bias);
}

Tensor Seq2Seq::forward(const Tensor& source, const Tensor& target) {
  const auto [memory, state] = encode(source);
  check_sentences("target", target);
  MEZZO_CHECK(target.size(1) == source.size(1), "Seq2Seq: source ", source.shape(), " and target ",
              target.shape(), " differ in their number of sentences");
  const Tensor outputs = decoder(embed(target_words, target), state).output;
  return logits_of(transpose(look_back(transpose(outputs, 0, 1), memory), 0, 1));
}

Tensor Seq2Seq::translate(const Tensor& source, const SearchOptions& search) {
  const NoGradGuard no_grad;
  const Encoded encoded = encode(source);
  const int64_t batch = source.size(1);
  const Tensor limits = search.max_length
                            ? full({batch}, *search.max_length, kInt64, source.device())
                            : 2 * sum(source != kPadding, {0}) + 10;
  RecurrentState state = encoded.state;
  // A sentence's candidates are its queries, so they share its memory.
  const auto next_logits = [&](const Tensor& words, const Tensor& parents) {
    state = changed(state, [&](const Tensor& x) { return index_select(x, 1, parents); });
    const RecurrentResult step = decoder(embed(target_words, view(words, {1, -1})), state);
    state = step.state;
    return logits_of(look_back(reshape(step.output, {batch, words.size(1), -1}), encoded.memory));
  };
  return beam_search(next_logits, limits, {kPadding, kStart, kEnd}, search.beam_size,
                     search.length_penalty);
}

}  // namespace mezzo::models
