#pragma once

#include <filesystem>

#include "mezzo/models/bert.h"

/// BERT in the folders of Hugging Face's transformers: `config.json`, and weights in either format.
namespace mezzo::models {

/// Raises for a file that describes another kind of model, or something that these do not do.
BertConfig read_bert_config(const std::filesystem::path& folder);

/// Fills a model from the weights of any BERT, whatever its head. Those that the folder lacks stay
/// as they are. A weight of another shape raises, or else counts as missing and as unexpected.
nn::LoadReport load_bert_weights(nn::Module& model, const std::filesystem::path& folder,
                                 bool ignore_mismatched_sizes = false);

void save_bert(const nn::Module& model, const BertConfig& config, const std::string& architecture,
               const std::filesystem::path& folder);

template <class Model>
struct Pretrained {
  /// In eval mode, on the CPU.
  std::shared_ptr<Model> model;
  nn::LoadReport report;
};

/// `config` may differ from the folder's, in its labels say.
template <class Model>
Pretrained<Model> from_pretrained(const std::filesystem::path& folder,
                                  const std::optional<BertConfig>& config = {}) {
  auto model = std::make_shared<Model>(config ? *config : read_bert_config(folder));
  model->eval();
  return {model, load_bert_weights(*model, folder)};
}

template <class Model>
void save_pretrained(const Model& model, const std::filesystem::path& folder) {
  save_bert(model, model.config, Model::kName, folder);
}

}  // namespace mezzo::models
