#pragma once

#include "mezzo/nn/layer.h"

namespace mezzo::nn {

struct EmbeddingOptions {
  int64_t num_embeddings = 0, embedding_dim = 0;
  /// A row that starts as zeros and gets no gradient.
  std::optional<int64_t> padding_idx;
  /// Optional: a table whose memory the layer takes as it is, in place of a random one.
  Tensor weight;
  bool freeze = false;
};

class Embedding : public Layer {
 public:
  explicit Embedding(const EmbeddingOptions& options);
  Embedding(int64_t num_embeddings, int64_t embedding_dim)
      : Embedding(EmbeddingOptions{num_embeddings, embedding_dim}) {}

  void reset_parameters();
  Tensor forward(const Tensor& indices) override;

  EmbeddingOptions options;
  const Tensor& weight;
};

}  // namespace mezzo::nn
