#pragma once

#include "mezzo/models/bert_config.h"
#include "mezzo/nn/layer.h"

/// BERT's layers lie at the paths that its checkpoints use, such as "attention.output.dense". The
/// modules along the way only group them.
namespace mezzo::models::bert_parts {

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
