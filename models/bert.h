#pragma once

#include "mezzo/models/bert_config.h"
#include "mezzo/models/bert_inputs.h"
#include "mezzo/nn/module.h"

namespace mezzo::models {

/// Self-attention and a feed-forward network, each followed by a residual sum and a norm.
class BertLayer : public nn::Module {
 public:
  explicit BertLayer(const BertConfig& config);

  /// Either `visible` or `packing` may be given. With `rows`, the result is [rows, hidden], for
  /// those tokens alone, which spares the others three quarters of the work.
  Tensor forward(const Tensor& x, const Tensor& visible = {}, const Packing& packing = {},
                 const Tensor& rows = {});

  const BertConfig config;

 private:
  Tensor project(const Tensor& x);
  Tensor attend(const Tensor& x, const Tensor& visible, const Packing& packing);
};

struct BertOutput {
  Tensor last_hidden_state;
  /// [sentences, hidden], if the model has a pooler.
  Tensor pooler_output;
};

/// The encoder, with the parameter names of transformers.
class BertModel : public nn::Module {
 public:
  static constexpr const char* kName = "BertModel";

  explicit BertModel(const BertConfig& config, bool add_pooling_layer = true);

  /// With `rows`, which count through all tokens, both outputs have a row for each of them alone.
  BertOutput forward(const BertInputs& inputs, const Tensor& rows = {});
  bool has_pooler() const { return find("pooler") != nullptr; }

  const BertConfig config;

 private:
  Tensor embed(const Tensor& ids, const BertInputs& inputs);
  Tensor encode(Tensor x, const BertInputs& inputs, const Tensor& rows);
};

/// The first token of each sentence, counted through all tokens.
Tensor first_tokens(const BertInputs& inputs);

struct HeadOutput {
  /// Undefined without labels.
  Tensor loss;
  Tensor logits;
};

class BertForSequenceClassification : public nn::Module {
 public:
  static constexpr const char* kName = "BertForSequenceClassification";

  explicit BertForSequenceClassification(const BertConfig& config);

  HeadOutput forward(const BertInputs& inputs, const Tensor& labels = {});

  const BertConfig config;
  nn::Child<BertModel> bert;

 private:
  Tensor loss_of(const Tensor& logits, const Tensor& labels) const;
};

class BertForMaskedLM : public nn::Module {
 public:
  static constexpr const char* kName = "BertForMaskedLM";

  explicit BertForMaskedLM(const BertConfig& config);

  /// `labels` are shaped like the tokens, and are kNoLabel where nothing is to be predicted.
  HeadOutput forward(const BertInputs& inputs, const Tensor& labels = {});
  /// The same loss, for which only the labelled tokens are scored. A captured step needs
  /// `max_labels`, a bound on their number; without it they are counted, which waits for the
  /// device.
  Tensor loss(const BertInputs& inputs, const Tensor& labels,
              std::optional<int64_t> max_labels = {});

  const BertConfig config;
  nn::Child<BertModel> bert;

 private:
  Tensor score(const Tensor& hidden);
};

}  // namespace mezzo::models
