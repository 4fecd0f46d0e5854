// A small GPT over bytes, which train_gpt.cpp trains and serve_gpt.cpp runs.
#pragma once

#include "mezzo/mezzo.h"

namespace example {

using namespace mezzo;

constexpr int64_t kVocabulary = 256, kHeadWidth = 32;

struct GptOptions {
  int64_t width = 128, layers = 2, context = 64;
  double dropout = 0.1;

  // With these two, the options can be part of a RunState.
  io::Value state_dict() const {
    return io::Dict{{"width", width}, {"layers", layers}, {"context", context}};
  }
  void load_state_dict(const io::Value& saved) {
    width = saved["width"].as<int64_t>();
    layers = saved["layers"].as<int64_t>();
    context = saved["context"].as<int64_t>();
  }
};

struct Block : nn::Layer {
  explicit Block(const GptOptions& options) : options(options) {}

  Tensor forward(const Tensor& input) override {
    const Tensors heads =
        qkv(norm1(input)).unflatten(-1, {3, -1, kHeadWidth}).permute({2, 0, 3, 1, 4}).unbind(0);
    const Tensor mixed =
        scaled_dot_product_attention(heads[0], heads[1], heads[2], {.is_causal = true});
    const Tensor x = input + drop(project(mixed.transpose(1, 2).flatten(2)));
    return x + drop(down(gelu(up(norm2(x)))));
  }

  GptOptions options;
  int64_t width = options.width;
  nn::Child<nn::LayerNorm> norm1 = add<nn::LayerNorm>("norm1", width);
  nn::Child<nn::Linear> qkv = add<nn::Linear>("qkv", width, 3 * width);
  nn::Child<nn::Linear> project = add<nn::Linear>("project", width, width);
  nn::Child<nn::LayerNorm> norm2 = add<nn::LayerNorm>("norm2", width);
  nn::Child<nn::Linear> up = add<nn::Linear>("up", width, 4 * width);
  nn::Child<nn::Linear> down = add<nn::Linear>("down", 4 * width, width);
  nn::Child<nn::Dropout> drop = add<nn::Dropout>("drop", options.dropout);
};

/// From [batch, length] bytes to the logits of the byte after each.
struct Gpt : nn::Layer {
  explicit Gpt(const GptOptions& options) : options(options) {
    MEZZO_CHECK(options.width > 0 && options.width % kHeadWidth == 0,
                "the width must be a positive multiple of ", kHeadWidth);
    for (int64_t i = 0; i < options.layers; ++i) blocks->append<Block>(options);
  }

  Tensor forward(const Tensor& bytes) override {
    Tensor x = embed(bytes) + positions.slice(0, 0, bytes.size(1));
    for (const auto& block : blocks->each<Block>()) x = block(x);
    return head(norm(x));
  }

  GptOptions options;
  const Tensor& positions =
      register_parameter("positions", 0.02 * randn({options.context, options.width}));
  nn::Child<nn::Embedding> embed = add<nn::Embedding>("embed", kVocabulary, options.width);
  nn::Child<nn::ModuleList> blocks = add<nn::ModuleList>("blocks");
  nn::Child<nn::LayerNorm> norm = add<nn::LayerNorm>("norm", options.width);
  nn::Child<nn::Linear> head = add<nn::Linear>("head", options.width, kVocabulary);
};

}  // namespace example
