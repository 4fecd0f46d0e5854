#pragma once

#include "mezzo/models/bert_config.h"
#include "mezzo/nn/layer.h"

/// BERT's layers lie at the paths that its checkpoints use, such as "attention.output.dense". The
/// modules along the way only group them.
namespace mezzo::models::bert_parts {

/// Its parent supplies what it does, so that the model reads from top to bottom.
struct BertGroup : nn::Module {
  template <class Body>
  auto forward(const Tensor& x, const Tensor& y, const Body* body) {
    return (*body)(x, y);
  }
};

/// Runs `body(x, y)` as the call of the group at `path`, so that its hooks see those tensors.
template <class Body>
auto within(nn::Module& root, const std::string& path, const Tensor& x, const Tensor& y,
            const Body& body) {
  nn::Module& module = root.get_submodule(path);
  if (module.is_plain()) return body(x, y);
  auto* hooked = dynamic_cast<BertGroup*>(&module);
  MEZZO_CHECK(hooked != nullptr, "BERT: ", path, " cannot be replaced; replace its layers");
  return nn::call(*hooked, x, y, &body);
}

/// The same for a body of one tensor.
template <class Body>
auto within(nn::Module& root, const std::string& path, const Tensor& x, const Body& body) {
  return within(root, path, x, {}, [&](const Tensor& given, const Tensor&) { return body(given); });
}

/// The module at `path`, which is made, with those above it, where it is missing.
nn::Module& group(nn::Module& root, const std::string& path);

// These add the usual layers, with BERT's initial values, to `parent`.
void add_linear(nn::Module& parent, const std::string& name, int64_t inputs, int64_t outputs,
                const BertConfig& config);
void add_embedding(nn::Module& parent, const std::string& name, int64_t rows,
                   std::optional<int64_t> padding, const BertConfig& config);
void add_norm(nn::Module& parent, const BertConfig& config);
void add_dropout(nn::Module& parent, double p);

Tensor random_weight(const Shape& shape, const BertConfig& config);

/// Calls the layer at `path`.
Tensor run(nn::Module& root, const std::string& path, const Tensor& x);

}  // namespace mezzo::models::bert_parts
