#include "mezzo/nn/embedding.h"

#include "mezzo/ops/convert.h"
#include "mezzo/ops/embedding.h"
#include "mezzo/ops/random.h"

namespace mezzo::nn {
namespace {

Tensor table_for(const EmbeddingOptions& options) {
  const Shape shape{options.num_embeddings, options.embedding_dim};
  if (!options.weight.defined()) return empty(shape);
  MEZZO_CHECK(options.weight.shape() == shape, "Embedding: the given weight is ",
              options.weight.shape(), ", not ", shape);
  return options.weight;
}

}  // namespace

Embedding::Embedding(const EmbeddingOptions& options)
    : options{options.num_embeddings, options.embedding_dim,
              resolve_padding_idx(options.padding_idx, options.num_embeddings)},
      weight(register_parameter("weight", Parameter(table_for(options), !options.freeze))) {
  if (!options.weight.defined()) reset_parameters();
}

void Embedding::reset_parameters() {
  normal_(weight.detach());
  if (options.padding_idx) fill_(weight.detach()[*options.padding_idx], 0);
}

Tensor Embedding::forward(const Tensor& indices) try {
  return embedding(indices, weight, options.padding_idx);
} catch (Error& error) {
  add_path_to(error);
  throw;
}

}  // namespace mezzo::nn
