#include "mezzo/models/bert.h"
#include "mezzo/models/bert_parts.h"
#include "mezzo/ops/creation.h"
#include "mezzo/ops/cross_entropy.h"
#include "mezzo/ops/gather.h"
#include "mezzo/ops/logic.h"
#include "mezzo/ops/ordering.h"
#include "mezzo/ops/require.h"

namespace mezzo::models {
namespace {

using namespace bert_parts;

Tensor flat_labels(const BertInputs& inputs, const Tensor& labels) {
  MEZZO_CHECK(labels.shape() == inputs.input_ids.shape(), BertForMaskedLM::kName, ": labels ",
              labels.shape(), " must be shaped like input_ids ", inputs.input_ids.shape());
  return labels.flatten();
}

}  // namespace

BertForSequenceClassification::BertForSequenceClassification(const BertConfig& config)
    : config(config), bert(add<BertModel>("bert", config)) {
  add_dropout(*this, config.classifier_dropout.value_or(config.hidden_dropout_prob));
  add_linear(*this, "classifier", config.hidden_size, std::ssize(config.labels), config);
}

HeadOutput BertForSequenceClassification::forward(const BertInputs& inputs, const Tensor& labels) {
  const Tensor pooled = bert(inputs, first_tokens(inputs)).pooler_output;
  const Tensor logits = run(*this, "classifier", run(*this, "dropout", pooled));
  return {labels.defined() ? loss_of(logits, labels) : Tensor(), logits};
}

Tensor BertForSequenceClassification::loss_of(const Tensor& logits, const Tensor& labels) const {
  const char* usual = logits.size(1) == 1           ? "regression"
                      : is_floating(labels.dtype()) ? "multi_label_classification"
                                                    : "single_label_classification";
  const std::string problem = config.problem_type.value_or(usual);
  const bool single = problem == "single_label_classification";
  MEZZO_CHECK(labels.numel() == (single ? logits.size(0) : logits.numel()), kName, ": labels ",
              labels.shape(), " do not fit logits ", logits.shape(), " in ", problem);
  if (single) return cross_entropy(logits, labels.flatten().to(kInt64));
  const DType wide = compute_type(logits.dtype());
  const Tensor scores = logits.to(wide), targets = labels.reshape(logits.shape()).to(wide);
  return problem == "regression" ? mse_loss(scores, targets)
                                 : binary_cross_entropy_with_logits(scores, targets);
}

BertForMaskedLM::BertForMaskedLM(const BertConfig& config)
    : config(config), bert(add<BertModel>("bert", config, /*add_pooling_layer=*/false)) {
  nn::Module& head = group(*this, "cls.predictions");
  const Tensor bias = head.register_parameter("bias", zeros({config.vocab_size}));
  add_linear(group(head, "transform"), "dense", config.hidden_size, config.hidden_size, config);
  add_norm(group(head, "transform"), config);
  add_linear(head, "decoder", config.hidden_size, config.vocab_size, config);
  nn::Module& decoder = head.get_submodule("decoder");
  if (config.tie_word_embeddings)
    decoder.register_parameter("weight", bert->get_parameter("embeddings.word_embeddings.weight"));
  decoder.register_parameter("bias", bias);
}

Tensor BertForMaskedLM::score(const Tensor& hidden) {
  nn::Module &head = get_submodule("cls.predictions"), &transform = head.get_submodule("transform");
  const auto transformed = [&](const Tensor& x) {
    return run(transform, "LayerNorm", config.activate(run(transform, "dense", x)));
  };
  return within(*this, "cls", hidden, [&](const Tensor& given) {
    return within(*this, "cls.predictions", given, [&](const Tensor& x) {
      return run(head, "decoder", within(head, "transform", x, transformed));
    });
  });
}

HeadOutput BertForMaskedLM::forward(const BertInputs& inputs, const Tensor& labels) {
  const Tensor logits = score(bert(inputs).last_hidden_state);
  if (!labels.defined()) return {{}, logits};
  return {cross_entropy(logits.flatten(0, -2), flat_labels(inputs, labels), {kNoLabel}), logits};
}

Tensor BertForMaskedLM::loss(const BertInputs& inputs, const Tensor& labels,
                             std::optional<int64_t> max_labels) {
  MEZZO_CHECK_AS(ValueError, max_labels.value_or(0) >= 0, kName, ": max_labels is negative");
  const Tensor targets = flat_labels(inputs, labels), count = (targets != kNoLabel).sum();
  if (max_labels) require_all(count <= *max_labels, "BertForMaskedLM: more labels than max_labels");
  const int64_t room =
      std::min(max_labels ? *max_labels : bucket_for(count.item<int64_t>()), targets.numel());
  // The labelled tokens sort first. The others that fill the room add nothing to the loss.
  const Tensor rows = argsort((targets == kNoLabel).to(kInt32)).narrow(0, 0, room);
  return cross_entropy(score(bert(inputs, rows).last_hidden_state), index_select(targets, 0, rows),
                       {kNoLabel});
}

}  // namespace mezzo::models
