#include "mezzo/nn/transformer_stacks.h"

#include <cmath>

#include "mezzo/nn/init.h"
#include "mezzo/ops/factories.h"
#include "mezzo/ops/rearrange.h"

namespace mezzo::nn {

TransformerStack::TransformerStack(TransformerStackOptions given, bool attends_to_memory)
    : options(std::move(given)) {
  MEZZO_CHECK_AS(ValueError, options.num_layers >= 0,
                 "Transformer: the number of layers must not be negative, but is ",
                 options.num_layers);
  const TransformerLayerOptions& layer = options.layer;
  for (int64_t i = 0; i < options.num_layers; ++i) {
    attends_to_memory ? layers->append<TransformerDecoderLayer>(layer)
                      : layers->append<TransformerEncoderLayer>(layer);
  }
  if (options.norm)
    norm = add<LayerNorm>("norm", {{layer.d_model}, layer.layer_norm_eps, true, layer.bias});
}

Tensor TransformerEncoder::forward(const Tensor& source, const AttentionMasks& masks) {
  Tensor x = source;
  for (const auto& layer : layers->each<TransformerEncoderLayer>()) x = layer(x, masks);
  return norm ? norm(x) : x;
}

Tensor TransformerDecoder::forward(const Tensor& target, const Tensor& memory,
                                   const AttentionMasks& target_masks,
                                   const AttentionMasks& memory_masks) {
  Tensor x = target;
  for (const auto& layer : layers->each<TransformerDecoderLayer>())
    x = layer(x, memory, target_masks, memory_masks);
  return norm ? norm(x) : x;
}

Transformer::Transformer(TransformerOptions given)
    : options(std::move(given)),
      encoder(
          add<TransformerEncoder>("encoder", {options.layer, options.num_encoder_layers, true})),
      decoder(
          add<TransformerDecoder>("decoder", {options.layer, options.num_decoder_layers, true})) {
  for (const Tensor& parameter : parameters()) {
    if (parameter.dim() > 1) init::xavier_uniform_(parameter);
  }
}

Tensor Transformer::forward(const Tensor& source, const Tensor& target,
                            const AttentionMasks& source_masks, const AttentionMasks& target_masks,
                            const AttentionMasks& memory_masks) {
  return decoder(target, encoder(source, source_masks), target_masks, memory_masks);
}

Tensor Transformer::generate_square_subsequent_mask(int64_t size, const TensorOptions& options) {
  return triu(full({size, size}, -HUGE_VAL, options), 1);
}

}  // namespace mezzo::nn
