#include "mezzo/models/bert_config.h"

#include "mezzo/models/activations.h"
#include "mezzo/ops/random.h"

namespace mezzo::models {

std::vector<std::string> BertConfig::numbered_labels(int64_t count) {
  constexpr int64_t kMostLabels = 10'000'000;
  MEZZO_CHECK_AS(ValueError, count > 0 && count <= kMostLabels,
                 "BertConfig: num_labels must be from 1 to ", kMostLabels, ", but is ", count);
  std::vector<std::string> names(count);
  for (int64_t i = 0; i < count; ++i) names[i] = "LABEL_" + std::to_string(i);
  return names;
}

const BertConfig& BertConfig::checked() const {
  each_setting([this](const char* name, auto member) {
    if constexpr (std::is_same_v<decltype(member), int64_t BertConfig::*>) {
      MEZZO_CHECK_AS(ValueError, this->*member > 0, "BertConfig: ", name,
                     " must be positive, but is ", this->*member);
    }
  });
  MEZZO_CHECK_AS(ValueError, hidden_size % num_attention_heads == 0, "BertConfig: hidden_size ",
                 hidden_size, " does not divide into ", num_attention_heads, " heads");
  for (const double p :
       {hidden_dropout_prob, attention_probs_dropout_prob, classifier_dropout.value_or(0)})
    check_probability("BertConfig", p);
  MEZZO_CHECK_AS(ValueError, !labels.empty(), "BertConfig: id2label is empty");
  MEZZO_CHECK_AS(ValueError,
                 !problem_type || problem_type == "regression" ||
                     problem_type == "single_label_classification" ||
                     problem_type == "multi_label_classification",
                 "BertConfig: problem_type '", problem_type.value_or(""), "' is not regression, ",
                 "single_label_classification or multi_label_classification");
  activation_named(hidden_act, "BertConfig: hidden_act");
  return *this;
}

Tensor BertConfig::activate(const Tensor& x) const {
  return activation_named(hidden_act, "BertConfig: hidden_act")(x);
}

}  // namespace mezzo::models
