#pragma once

#include <optional>
#include <string>
#include <vector>

#include "mezzo/core/tensor.h"

namespace mezzo::models {

/// The settings of a `config.json`, named as in transformers. The defaults are BERT-base of Devlin,
/// Chang, Lee and Toutanova (2019, arXiv 1810.04805).
struct BertConfig {
  int64_t vocab_size = 30522, hidden_size = 768, num_hidden_layers = 12, num_attention_heads = 12,
          intermediate_size = 3072, max_position_embeddings = 512, type_vocab_size = 2;
  std::string hidden_act = "gelu";
  double hidden_dropout_prob = 0.1, attention_probs_dropout_prob = 0.1;
  /// By default `hidden_dropout_prob`.
  std::optional<double> classifier_dropout;
  double initializer_range = 0.02, layer_norm_eps = 1e-12;
  std::optional<int64_t> pad_token_id = 0;
  /// Makes attention causal.
  bool is_decoder = false;
  bool tie_word_embeddings = true;
  /// "regression", "single_label_classification" or "multi_label_classification". By default the
  /// number of labels and their dtype decide.
  std::optional<std::string> problem_type;
  /// The name of each output of a classifier: `id2label` in the file.
  std::vector<std::string> labels = numbered_labels(2);

  static std::vector<std::string> numbered_labels(int64_t count);

  /// Calls `visit(name, pointer to member)` for all but `labels`.
  template <class Visit>
  static void each_setting(const Visit& visit) {
    visit("vocab_size", &BertConfig::vocab_size);
    visit("hidden_size", &BertConfig::hidden_size);
    visit("num_hidden_layers", &BertConfig::num_hidden_layers);
    visit("num_attention_heads", &BertConfig::num_attention_heads);
    visit("intermediate_size", &BertConfig::intermediate_size);
    visit("hidden_act", &BertConfig::hidden_act);
    visit("hidden_dropout_prob", &BertConfig::hidden_dropout_prob);
    visit("attention_probs_dropout_prob", &BertConfig::attention_probs_dropout_prob);
    visit("max_position_embeddings", &BertConfig::max_position_embeddings);
    visit("type_vocab_size", &BertConfig::type_vocab_size);
    visit("initializer_range", &BertConfig::initializer_range);
    visit("layer_norm_eps", &BertConfig::layer_norm_eps);
    visit("pad_token_id", &BertConfig::pad_token_id);
    visit("classifier_dropout", &BertConfig::classifier_dropout);
    visit("is_decoder", &BertConfig::is_decoder);
    visit("tie_word_embeddings", &BertConfig::tie_word_embeddings);
    visit("problem_type", &BertConfig::problem_type);
  }

  /// Returns itself, or raises for a setting that no model can have.
  const BertConfig& checked() const;
  /// Applies `hidden_act`.
  Tensor activate(const Tensor& x) const;
};

}  // namespace mezzo::models
