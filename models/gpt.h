#pragma once

#include "mezzo/nn/dropout.h"
#include "mezzo/nn/embedding.h"
#include "mezzo/nn/linear.h"
#include "mezzo/nn/module_list.h"

namespace mezzo::models {

/// The defaults are the smallest GPT-2 of Radford et al. (2019).
struct GptOptions {
  int64_t vocab_size = 50257, context_size = 1024, hidden_size = 768, num_layers = 12,
          num_heads = 12;
  /// Query heads share these in equal groups. By default each has its own.
  std::optional<int64_t> num_key_value_heads;
  /// By default four times `hidden_size`.
  std::optional<int64_t> intermediate_size;
  /// "layer" or "rms".
  std::string norm = "layer";
  double norm_eps = 1e-5;
  /// With it, positions turn queries and keys (Su et al. 2021, arXiv 2104.09864), and have no
  /// table.
  std::optional<double> rotary_base;
  /// By transformers' names.
  std::string activation = "gelu_new";
  /// Whether the activation gates a second projection (Shazeer 2020, arXiv 2002.05202).
  bool gated = false;
  bool bias = true, tie_embeddings = true;
  /// On the embeddings, the attention weights and both branches of each block.
  double dropout = 0.1;
  double init_range = 0.02;

  /// The same sizes in the form of Llama (Touvron et al. 2023, arXiv 2302.13971).
  GptOptions as_llama() const;
  /// Returns itself, or raises for options that no model can have.
  const GptOptions& checked() const;

  int64_t head_size() const { return hidden_size / num_heads; }
  int64_t key_value_heads() const { return num_key_value_heads.value_or(num_heads); }
};

/// Causal self-attention and a feed-forward network, each after a norm and added to its input.
class GptBlock : public nn::Module {
 public:
  explicit GptBlock(const GptOptions& options);

  /// `turns` are the cosines and sines of rotary positions, [2, length, 1, head size / 2]. With
  /// `memory`, [2, batch, heads, room, head size], the keys and values of `x` are stored there at
  /// `positions`, and it attends to the earlier ones too.
  Tensor forward(const Tensor& x, const Tensor& turns = {}, const Tensor& memory = {},
                 const Tensor& positions = {});

  const GptOptions options;
  nn::Child<nn::Layer> norm1, qkv, out, norm2;
  std::optional<nn::Child<nn::Layer>> gate;
  nn::Child<nn::Layer> up, down, drop;

 private:
  Tensor attend(const Tensor& x, const Tensor& turns, const Tensor& memory,
                const Tensor& positions);
};

/// The keys and values of the tokens so far, so that each new token costs only its own work.
struct GptCache {
  int64_t length = 0;
  /// One for each block.
  Tensors memories;
};

struct SamplingOptions {
  /// 0 always takes the likeliest token.
  double temperature = 1;
  /// Draws only among so many of the likeliest.
  std::optional<int64_t> top_k;
  /// A token that is never drawn, such as that for unknown words.
  std::optional<int64_t> banned_token;
};

/// A decoder-only transformer. Its output layer stays in 16 bits under float8.
class Gpt : public nn::Module {
 public:
  explicit Gpt(const GptOptions& options = {});

  /// From tokens [batch, length] to logits [batch, length, vocab] for those that follow. With a
  /// cache, which takes no gradients, they come after the tokens that it holds, and join them.
  Tensor forward(const Tensor& tokens, GptCache* cache = nullptr);
  /// Draws the next tokens, [batch, count]. A full context starts again from its later half.
  Tensor generate(const Tensor& tokens, int64_t count, const SamplingOptions& sampling = {});

  const GptOptions options;
  nn::Child<nn::Embedding> word;
  std::optional<nn::Child<nn::Layer>> place;
  nn::Child<nn::Layer> drop;
  nn::Child<nn::ModuleList> blocks;
  nn::Child<nn::Layer> norm, head;

 private:
  Tensor read(const Tensor& tokens, GptCache* cache);
  Tensor score(const Tensor& hidden);
  void make_room(GptCache& cache, const Tensor& x) const;
};

}  // namespace mezzo::models
