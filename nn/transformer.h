#pragma once

#include "mezzo/nn/attention.h"
#include "mezzo/nn/dropout.h"
#include "mezzo/nn/norm.h"
#include "mezzo/ops/activation.h"

namespace mezzo::nn {

struct TransformerLayerOptions {
  int64_t d_model = 0, nhead = 1, dim_feedforward = 2048;
  double dropout = 0.1;
  std::function<Tensor(const Tensor&)> activation = [](const Tensor& x) { return relu(x); };
  double layer_norm_eps = 1e-5;
  bool batch_first = false;
  /// Normalises what enters each block, in place of the sum that leaves it.
  bool norm_first = false;
  bool bias = true;
};

/// Residual blocks: self-attention, for a decoder attention to a memory, and a feed-forward
/// network.
class TransformerLayer : public Module {
 public:
  TransformerLayerOptions options;

 protected:
  TransformerLayer(TransformerLayerOptions options, bool attends_to_memory);

  Tensor run(Tensor x, const AttentionMasks& masks, const Tensor& memory,
             const AttentionMasks& memory_masks);

 private:
  std::vector<Child<MultiheadAttention>> attentions_;
  Child<Linear> linear1_;
  Child<Dropout> dropout_;
  Child<Linear> linear2_;
  /// One of each for a block.
  std::vector<Child<Layer>> norms_, dropouts_;
};

class TransformerEncoderLayer : public TransformerLayer {
 public:
  explicit TransformerEncoderLayer(const TransformerLayerOptions& options)
      : TransformerLayer(options, false) {}

  Tensor forward(const Tensor& source, const AttentionMasks& masks = {}) {
    return run(source, masks, {}, {});
  }
};

class TransformerDecoderLayer : public TransformerLayer {
 public:
  explicit TransformerDecoderLayer(const TransformerLayerOptions& options)
      : TransformerLayer(options, true) {}

  Tensor forward(const Tensor& target, const Tensor& memory,
                 const AttentionMasks& target_masks = {}, const AttentionMasks& memory_masks = {}) {
    return run(target, target_masks, memory, memory_masks);
  }
};

}  // namespace mezzo::nn
