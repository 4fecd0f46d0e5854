#include "mezzo/models/bert_parts.h"

#include "mezzo/nn/dropout.h"
#include "mezzo/nn/embedding.h"
#include "mezzo/nn/init.h"
#include "mezzo/nn/linear.h"
#include "mezzo/nn/norm.h"

namespace mezzo::models::bert_parts {

nn::Module& group(nn::Module& root, const std::string& path) {
  const size_t dot = path.find('.');
  const std::string name = path.substr(0, dot);
  nn::Module& next =
      root.find(name) != nullptr ? root.get_submodule(name) : *root.add<BertGroup>(name);
  return dot == std::string::npos ? next : group(next, path.substr(dot + 1));
}

Tensor random_weight(const Shape& shape, const BertConfig& config) {
  return nn::init::normal_(empty(shape), 0, config.initializer_range);
}

void add_linear(nn::Module& parent, const std::string& name, int64_t inputs, int64_t outputs,
                const BertConfig& config) {
  const auto layer = std::make_shared<nn::Linear>(inputs, outputs);
  nn::init::normal_(layer->weight, 0, config.initializer_range);
  nn::init::zeros_(layer->bias);
  parent.register_module<nn::Layer>(name, layer);
}

void add_embedding(nn::Module& parent, const std::string& name, int64_t rows,
                   std::optional<int64_t> padding, const BertConfig& config) {
  const Tensor table = random_weight({rows, config.hidden_size}, config);
  parent.register_module<nn::Layer>(name, std::make_shared<nn::Embedding>(nn::EmbeddingOptions{
                                              rows, config.hidden_size, padding, table}));
  if (padding) nn::init::zeros_(table[*padding]);
}

void add_norm(nn::Module& parent, const BertConfig& config) {
  parent.register_module<nn::Layer>(
      "LayerNorm", std::make_shared<nn::LayerNorm>(config.hidden_size, config.layer_norm_eps));
}

void add_dropout(nn::Module& parent, double p) {
  parent.register_module<nn::Layer>("dropout", std::make_shared<nn::Dropout>(p));
}

Tensor run(nn::Module& root, const std::string& path, const Tensor& x) {
  auto* layer = dynamic_cast<nn::Layer*>(&root.get_submodule(path));
  MEZZO_CHECK(layer != nullptr, "BERT: ", path, " must be one of Mezzo's layers, or a subclass");
  return nn::call(*layer, x);
}

}  // namespace mezzo::models::bert_parts
