#include "mezzo/nn/transformer.h"

#include "mezzo/ops/arithmetic.h"

namespace mezzo::nn {
namespace {

std::vector<Child<MultiheadAttention>> add_attentions(Module& layer,
                                                      const TransformerLayerOptions& options,
                                                      bool attends_to_memory) {
  const MultiheadAttentionOptions each{.embed_dim = options.d_model,
                                       .num_heads = options.nhead,
                                       .dropout = options.dropout,
                                       .bias = options.bias,
                                       .batch_first = options.batch_first};
  std::vector attentions{layer.add<MultiheadAttention>("self_attn", each)};
  if (attends_to_memory)
    attentions.push_back(layer.add<MultiheadAttention>("multihead_attn", each));
  return attentions;
}

}  // namespace

TransformerLayer::TransformerLayer(TransformerLayerOptions given, bool attends_to_memory)
    : options(std::move(given)),
      attentions_(add_attentions(*this, options, attends_to_memory)),
      linear1_(add<Linear>("linear1", options.d_model, options.dim_feedforward, options.bias)),
      dropout_(add<Dropout>("dropout", options.dropout)),
      linear2_(add<Linear>("linear2", options.dim_feedforward, options.d_model, options.bias)) {
  const LayerNormOptions norm{{options.d_model}, options.layer_norm_eps, true, options.bias};
  for (size_t block = 1; block <= attentions_.size() + 1; ++block)
    norms_.push_back(
        register_module<Layer>(concat("norm", block), std::make_shared<LayerNorm>(norm)));
  for (size_t block = 1; block <= norms_.size(); ++block) {
    dropouts_.push_back(register_module<Layer>(concat("dropout", block),
                                               std::make_shared<Dropout>(options.dropout)));
  }
}

Tensor TransformerLayer::run(Tensor x, const AttentionMasks& masks, const Tensor& memory,
                             const AttentionMasks& memory_masks) {
  const auto branch = [&](size_t block, const Tensor& input) {
    if (block == attentions_.size()) return linear2_(dropout_(options.activation(linear1_(input))));
    return block == 0
               ? attentions_[0](input, input, input, masks, /*need_weights=*/false).output
               : attentions_[1](input, memory, memory, memory_masks, /*need_weights=*/false).output;
  };
  for (size_t block = 0; block < norms_.size(); ++block) {
    x = x + dropouts_[block](branch(block, options.norm_first ? norms_[block](x) : x));
    if (!options.norm_first) x = norms_[block](x);
  }
  return x;
}

}  // namespace mezzo::nn
