#pragma once

#include "mezzo/nn/dropout.h"
#include "mezzo/nn/embedding.h"
#include "mezzo/nn/linear.h"
#include "mezzo/nn/recurrent.h"

namespace mezzo::models {

struct Seq2SeqOptions {
  int64_t source_vocab_size = 10000, target_vocab_size = 10000;
  int64_t embedding_size = 256, hidden_size = 512, num_layers = 1;
  /// "gru" or "lstm".
  std::string cell = "gru";
  /// Of the encoder.
  bool bidirectional = true;
  /// "dot" (Luong et al. 2015, arXiv 1508.04025) or "additive" (Bahdanau et al., arXiv 1409.0473).
  std::string attention = "dot";
  double dropout = 0.3;
};

struct SearchOptions {
  /// 1 is greedy decoding.
  int64_t beam_size = 1;
  /// In words, with the end mark. By default twice each source's length, and ten more.
  std::optional<int64_t> max_length;
  /// Finished candidates are ranked by log-probability over their length to this power.
  double length_penalty = 1;
};

/// A recurrent encoder and decoder with attention. The output layer shares the target embeddings.
///
/// Sentences are the columns of int64 [steps, batch] tensors, filled up with kPadding.
class Seq2Seq : public nn::Module {
 public:
  static constexpr int64_t kPadding = 0, kStart = 1, kEnd = 2;

  explicit Seq2Seq(const Seq2SeqOptions& options = {});

  /// Teacher forcing: from a `target` that begins with kStart to logits [steps, batch, vocab] for
  /// the words that follow.
  Tensor forward(const Tensor& source, const Tensor& target);

  /// The best translation found for each source, without kStart, and with kEnd.
  Tensor translate(const Tensor& source, const SearchOptions& search = {});

  Seq2SeqOptions options;
  nn::Child<nn::Embedding> source_words, target_words;
  nn::Child<nn::Recurrent> encoder, decoder;
  /// Makes the encoder's outputs as wide as the decoder's state.
  nn::Child<nn::Linear> remember;
  /// For additive attention only.
  std::optional<nn::Child<nn::Linear>> key, query, score;
  nn::Child<nn::Linear> combine;
  nn::Child<nn::Dropout> drop;
  const Tensor& bias;

 private:
  /// What the decoder attends to.
  struct Memory {
    /// [batch, steps, hidden]
    Tensor keys, values;
    /// [batch, 1, steps]
    Tensor visible;
  };
  struct Encoded {
    Memory memory;
    RecurrentState state;
  };

  Tensor embed(const nn::Child<nn::Embedding>& table, const Tensor& words);
  Encoded encode(const Tensor& source);
  /// From the decoder's outputs [batch, queries, hidden] to features [batch, queries, embedding].
  Tensor look_back(const Tensor& queries, const Memory& memory);
  Tensor logits_of(const Tensor& features);
};

}  // namespace mezzo::models
