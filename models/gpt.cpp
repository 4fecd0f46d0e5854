#include "mezzo/models/gpt.h"

#include <cmath>

#include "mezzo/amp/autocast.h"
#include "mezzo/amp/float8.h"
#include "mezzo/autograd/grad_mode.h"
#include "mezzo/core/recorder.h"
#include "mezzo/models/activations.h"
#include "mezzo/nn/init.h"
#include "mezzo/nn/norm.h"
#include "mezzo/ops/ops.h"

namespace mezzo::models {
namespace {

constexpr const char* kActivationOption = "Gpt: activation";

using LayerPointer = std::shared_ptr<nn::Layer>;

LayerPointer new_norm(const GptOptions& options) {
  const Shape width{options.hidden_size};
  if (options.norm == "rms")
    return std::make_shared<nn::RMSNorm>(nn::RMSNormOptions{width, options.norm_eps});
  return std::make_shared<nn::LayerNorm>(
      nn::LayerNormOptions{width, options.norm_eps, true, options.bias});
}

LayerPointer new_linear(int64_t inputs, int64_t outputs, bool bias, double deviation) {
  const auto layer = std::make_shared<nn::Linear>(inputs, outputs, bias);
  nn::init::normal_(layer->weight, 0, deviation);
  if (bias) nn::init::zeros_(layer->bias);
  return layer;
}

LayerPointer widening(int64_t outputs, const GptOptions& options) {
  return new_linear(options.hidden_size, outputs, options.bias, options.init_range);
}

/// Smaller at first, so that the sum of all the branches keeps its size however deep the model.
LayerPointer ending_branch(int64_t inputs, const GptOptions& options) {
  return new_linear(inputs, options.hidden_size, options.bias,
                    options.init_range / std::sqrt(2 * options.num_layers));
}

int64_t inner_size(const GptOptions& options) {
  return options.intermediate_size.value_or(4 * options.hidden_size);
}

std::shared_ptr<nn::Embedding> new_table(int64_t rows, const GptOptions& options) {
  const Tensor table = nn::init::normal_(empty({rows, options.hidden_size}), 0, options.init_range);
  return std::make_shared<nn::Embedding>(
      nn::EmbeddingOptions{rows, options.hidden_size, {}, table});
}

LayerPointer new_head(const Tensor& table, const GptOptions& options) {
  if (!options.tie_embeddings)
    return new_linear(options.hidden_size, options.vocab_size, false, options.init_range);
  const auto layer = std::make_shared<nn::Linear>(options.hidden_size, options.vocab_size, false);
  layer->register_parameter("weight", table);
  return layer;
}

Tensor turns_at(const Tensor& positions, const GptOptions& options) {
  const int64_t pairs = options.head_size() / 2;
  const Tensor speeds = exp(arange(0, pairs, 1, kFloat64, positions.device()) *
                            (-std::log(*options.rotary_base) / static_cast<double>(pairs)));
  const Tensor angles = positions.view({-1, 1, 1}) * speeds;
  return stack({cos(angles), sin(angles)}).to(kFloat32);
}

/// Each feature of a head's first half is paired with one of its second, as in transformers.
Tensor turned(const Tensor& x, const Tensor& turns) {
  if (!turns.defined()) return x;
  const Tensors half = chunk(x, 2, -1);
  const Tensor cosine = turns[0], sine = turns[1];
  return cat({(half[0] * cosine - half[1] * sine).to(x.dtype()),
              (half[1] * cosine + half[0] * sine).to(x.dtype())},
             -1);
}

Tensor draw(Tensor logits, const SamplingOptions& sampling) {
  constexpr double kNever = -std::numeric_limits<double>::infinity();
  logits = logits.to(kFloat32);
  if (sampling.banned_token) select(logits, 1, *sampling.banned_token) = kNever;
  if (sampling.temperature == 0) return max(logits, 1, /*keepdim=*/true).indices;
  const int64_t count = std::min(sampling.top_k.value_or(logits.size(1)), logits.size(1));
  const auto [values, tokens] = topk(logits, count);
  // From the largest, so that no low temperature overflows.
  const Tensor weights = exp((values - values.narrow(1, 0, 1)).to(kFloat64) / sampling.temperature);
  return gather(tokens, 1, multinomial(weights, 1));
}

}  // namespace

GptOptions GptOptions::as_llama() const {
  constexpr int64_t kRound = 256;
  GptOptions llama = *this;
  llama.norm = "rms";
  llama.rotary_base = rotary_base.value_or(10000);
  llama.activation = "silu";
  llama.gated = true;
  llama.bias = llama.tie_embeddings = false;
  llama.intermediate_size = intermediate_size.value_or(round_up(8 * hidden_size / 3, kRound));
  return llama;
}

const GptOptions& GptOptions::checked() const {
  for (const auto& [name, size] : {std::pair{"vocab_size", vocab_size},
                                   {"context_size", context_size},
                                   {"hidden_size", hidden_size},
                                   {"num_layers", num_layers},
                                   {"num_heads", num_heads},
                                   {"num_key_value_heads", key_value_heads()},
                                   {"intermediate_size", inner_size(*this)}})
    MEZZO_CHECK_AS(ValueError, size > 0, "Gpt: ", name, " must be positive, but is ", size);
  MEZZO_CHECK_AS(ValueError, hidden_size % num_heads == 0, "Gpt: hidden_size ", hidden_size,
                 " does not divide into ", num_heads, " heads");
  MEZZO_CHECK_AS(ValueError, num_heads % key_value_heads() == 0, "Gpt: ", num_heads,
                 " heads cannot share ", key_value_heads(), " heads of keys and values equally");
  MEZZO_CHECK_AS(ValueError, !rotary_base || (*rotary_base > 0 && head_size() % 2 == 0),
                 "Gpt: rotary positions need a positive base and heads of an even size, but got ",
                 rotary_base.value_or(0), " and ", head_size());
  MEZZO_CHECK_AS(ValueError, norm == "layer" || norm == "rms",
                 "Gpt: norm must be layer or rms, but is '", norm, "'");
  check_probability("Gpt", dropout);
  activation_named(activation, kActivationOption);
  return *this;
}

GptBlock::GptBlock(const GptOptions& options)
    : options(options.checked()),
      norm1(register_module("norm1", new_norm(options))),
      qkv(register_module(
          "qkv", widening(options.hidden_size + 2 * options.key_value_heads() * options.head_size(),
                          options))),
      out(register_module("out", ending_branch(options.hidden_size, options))),
      norm2(register_module("norm2", new_norm(options))),
      gate(options.gated
               ? std::optional(register_module("gate", widening(inner_size(options), options)))
               : std::nullopt),
      up(register_module("up", widening(inner_size(options), options))),
      down(register_module("down", ending_branch(inner_size(options), options))),
      drop(register_module<nn::Layer>("drop", std::make_shared<nn::Dropout>(options.dropout))) {}

Tensor GptBlock::attend(const Tensor& x, const Tensor& turns, const Tensor& memory,
                        const Tensor& positions) {
  const int64_t shared = options.key_value_heads();
  const Tensors heads = split_with_sizes(unflatten(qkv(x), -1, {-1, options.head_size()}),
                                         {options.num_heads, shared, shared}, 2);
  Tensor keys = turned(heads[1], turns).transpose(1, 2), values = heads[2].transpose(1, 2);
  AttentionOptions attention{.dropout_p = is_training() ? options.dropout : 0,
                             .is_causal = !memory.defined(),
                             .enable_gqa = shared != options.num_heads};
  if (memory.defined()) {
    keys = index_copy_(memory[0], 2, positions, keys.to(memory.dtype())).to(keys.dtype());
    values = index_copy_(memory[1], 2, positions, values.to(memory.dtype())).to(values.dtype());
    attention.attn_mask = arange(0, keys.size(2), 1, kInt64, x.device()) <= positions.unsqueeze(1);
  }
  const Tensor queries = turned(heads[0], turns).transpose(1, 2);
  return scaled_dot_product_attention(queries, keys, values, attention).transpose(1, 2).flatten(2);
}

Tensor GptBlock::forward(const Tensor& x, const Tensor& turns, const Tensor& memory,
                         const Tensor& positions) {
  const Tensor mixed = x + drop(out(attend(norm1(x), turns, memory, positions)));
  const Tensor normed = norm2(mixed);
  const Activation activate = activation_named(options.activation, kActivationOption);
  Tensor inner = activate(gate ? (*gate)(normed) : up(normed));
  if (gate) inner = inner * up(normed);
  return mixed + drop(down(inner));
}

Gpt::Gpt(const GptOptions& options)
    : options(options.checked()),
      word(register_module("word", new_table(options.vocab_size, options))),
      place(options.rotary_base ? std::nullopt
                                : std::optional(register_module<nn::Layer>(
                                      "place", new_table(options.context_size, options)))),
      drop(register_module<nn::Layer>("drop", std::make_shared<nn::Dropout>(options.dropout))),
      blocks(add<nn::ModuleList>("blocks")),
      norm(register_module("norm", new_norm(options))),
      head(register_module("head", new_head(word->weight, options))) {
  for (int64_t i = 0; i < options.num_layers; ++i) blocks->append<GptBlock>(options);
}

/// The room grows in steps, since each new size has to find its attention kernel.
void Gpt::make_room(GptCache& cache, const Tensor& x) const {
  constexpr int64_t kRoomStep = 256;
  const int64_t room =
      std::min(round_up(cache.length + x.size(1), kRoomStep), options.context_size);
  const Shape shape{2, x.size(0), options.key_value_heads(), room, options.head_size()};
  if (cache.length == 0) cache.memories.assign(blocks->members().size(), {});
  MEZZO_CHECK(cache.memories.size() == blocks->members().size(), "Gpt: the cache has ",
              cache.memories.size(), " layers, but the model has ", blocks->members().size());
  for (Tensor& memory : cache.memories) {
    if (memory.defined() && memory.shape() == shape) continue;
    MEZZO_CHECK(!memory.defined() || memory.shape().with(3, room) == shape,
                "Gpt: a cache of shape ", memory.shape(), " does not fit a batch of ", x.size(0));
    const Tensor larger =
        zeros(shape, amp::apply_rule(amp::Rule::kLow, x.dtype(), x.device()), x.device());
    if (memory.defined())
      larger.narrow(3, 0, cache.length).copy_(memory.narrow(3, 0, cache.length));
    memory = larger;
  }
}

Tensor Gpt::read(const Tensor& tokens, GptCache* cache) {
  MEZZO_CHECK(tokens.dim() == 2 && tokens.size(1) > 0,
              "Gpt: tokens must be [batch, length], but are ", tokens.shape());
  const int64_t first = cache != nullptr ? cache->length : 0, end = first + tokens.size(1);
  MEZZO_CHECK(end <= options.context_size, "Gpt: ", end, " tokens do not fit a context of ",
              options.context_size);
  const Tensor positions = arange(first, end, 1, kInt64, tokens.device());
  const Tensor turns = place ? Tensor() : turns_at(positions, options);
  Tensor x = drop(place ? word(tokens) + (*place)(positions) : word(tokens));
  if (cache != nullptr) make_room(*cache, x);
  size_t layer = 0;
  for (const nn::Member& member : blocks->members()) {
    auto* block = dynamic_cast<GptBlock*>(member.child.get());
    MEZZO_CHECK(block != nullptr, "Gpt: blocks.", member.name, " is no GptBlock");
    x = cache != nullptr ? nn::call(*block, x, turns, cache->memories[layer++], positions)
                         : nn::call(*block, x, turns);
  }
  if (cache != nullptr) cache->length = end;
  return x;
}

Tensor Gpt::score(const Tensor& hidden) {
  const Device device = hidden.device();
  const amp::Autocast without_float8(device,
                                     amp::half_type_in_force(device.type).value_or(kFloat32));
  return head(norm(hidden));
}

Tensor Gpt::forward(const Tensor& tokens, GptCache* cache) {
  if (cache == nullptr) return score(read(tokens, nullptr));
  const NoGradGuard no_grad;
  forbid_skipping("advances a key-value cache");
  return score(read(tokens, cache));
}

Tensor Gpt::generate(const Tensor& tokens, int64_t count, const SamplingOptions& sampling) {
  MEZZO_CHECK_AS(ValueError,
                 count > 0 && sampling.temperature >= 0 && sampling.top_k.value_or(1) > 0,
                 "generate: count and top_k must be positive, and temperature not negative");
  MEZZO_CHECK(tokens.dim() == 2, "generate: tokens must be [batch, length], but are ",
              tokens.shape());
  const NoGradGuard no_grad;
  const auto last = [](const Tensor& x, int64_t most) { return slice(x, 1, -most, x.size(1)); };
  GptCache cache;
  Tensors all{tokens};
  Tensor unread = last(tokens, options.context_size);
  while (std::ssize(all) <= count) {
    if (cache.length == options.context_size) {
      cache.length = 0;
      unread = last(cat(all, 1), (options.context_size + 1) / 2);
    }
    unread = draw(score(select(read(unread, &cache), 1, -1)), sampling).to(tokens.dtype());
    all.push_back(unread);
  }
  return last(cat(all, 1), count);
}

}  // namespace mezzo::models
