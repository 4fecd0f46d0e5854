#pragma once

#include "mezzo/nn/module_list.h"
#include "mezzo/nn/transformer.h"

namespace mezzo::nn {

struct TransformerStackOptions {
  TransformerLayerOptions layer;
  int64_t num_layers = 6;
  /// Whether a LayerNorm follows the last layer.
  bool norm = false;
};

/// Layers that each have their own initial values.
class TransformerStack : public Module {
 public:
  TransformerStackOptions options;
  Child<ModuleList> layers = add<ModuleList>("layers");
  /// Null unless `options.norm`.
  Child<LayerNorm> norm;

 protected:
  TransformerStack(TransformerStackOptions options, bool attends_to_memory);
};

class TransformerEncoder : public TransformerStack {
 public:
  explicit TransformerEncoder(const TransformerStackOptions& options)
      : TransformerStack(options, false) {}
  TransformerEncoder(const TransformerLayerOptions& layer, int64_t num_layers)
      : TransformerEncoder(TransformerStackOptions{layer, num_layers}) {}

  Tensor forward(const Tensor& source, const AttentionMasks& masks = {});
};

class TransformerDecoder : public TransformerStack {
 public:
  explicit TransformerDecoder(const TransformerStackOptions& options)
      : TransformerStack(options, true) {}
  TransformerDecoder(const TransformerLayerOptions& layer, int64_t num_layers)
      : TransformerDecoder(TransformerStackOptions{layer, num_layers}) {}

  Tensor forward(const Tensor& target, const Tensor& memory,
                 const AttentionMasks& target_masks = {}, const AttentionMasks& memory_masks = {});
};

struct TransformerOptions {
  TransformerLayerOptions layer{.d_model = 512, .nhead = 8};
  int64_t num_encoder_layers = 6, num_decoder_layers = 6;
};

class Transformer : public Module {
 public:
  explicit Transformer(TransformerOptions options = {});

  Tensor forward(const Tensor& source, const Tensor& target,
                 const AttentionMasks& source_masks = {}, const AttentionMasks& target_masks = {},
                 const AttentionMasks& memory_masks = {});
  /// Zeros up to the diagonal, and minus infinity above it.
  static Tensor generate_square_subsequent_mask(int64_t size, const TensorOptions& options = {});

  TransformerOptions options;
  Child<TransformerEncoder> encoder;
  Child<TransformerDecoder> decoder;
};

}  // namespace mezzo::nn
