#include "mezzo/nn/embedding.h"

#include "mezzo/ops/convert.h"
#include "mezzo/ops/embedding.h"
#include "mezzo/ops/random.h"

namespace mezzo::nn {

Embedding::Embedding(const EmbeddingOptions& options)
    : options(options),
      weight(register_parameter("weight", empty({options.num_embeddings, options.embedding_dim}))) {
  this->options.padding_idx = resolve_padding_idx(options.padding_idx, options.num_embeddings);
  reset_parameters();
}

void Embedding::reset_parameters() {
  normal_(weight.detach());
  if (options.padding_idx) fill_(weight.detach()[*options.padding_idx], 0);
}

Tensor Embedding::forward(const Tensor& indices) {
  return embedding(indices, weight, options.padding_idx);
}

}  // namespace mezzo::nn
