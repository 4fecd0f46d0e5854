#include "mezzo/models/gpt_files.h"

#include <map>

#include "mezzo/io/checkpoint.h"
#include "mezzo/models/pretrained_files.h"
#include "mezzo/ops/join.h"

namespace mezzo::models {
namespace {

using namespace pretrained_files;

GptOptions gpt2_options(const io::Value& json) {
  require_setting(json, "scale_attn_weights", true);
  require_setting(json, "scale_attn_by_inverse_layer_idx", false);
  require_setting(json, "add_cross_attention", false);
  GptOptions options;
  read_setting(json, "n_positions", options.context_size);
  read_setting(json, "n_embd", options.hidden_size);
  read_setting(json, "n_layer", options.num_layers);
  read_setting(json, "n_head", options.num_heads);
  read_setting(json, "n_inner", options.intermediate_size);
  read_setting(json, "layer_norm_epsilon", options.norm_eps);
  read_setting(json, "activation_function", options.activation);
  read_setting(json, "resid_pdrop", options.dropout);
  return options;
}

GptOptions llama_options(const io::Value& json) {
  require_setting(json, "attention_bias", false);
  require_setting(json, "mlp_bias", false);
  refuse_setting(json, "rope_scaling");
  // What transformers takes for a setting that a file lacks.
  GptOptions options = GptOptions{.vocab_size = 32000,
                                  .context_size = 2048,
                                  .hidden_size = 4096,
                                  .num_layers = 32,
                                  .num_heads = 32,
                                  .intermediate_size = 11008,
                                  .norm_eps = 1e-6,
                                  .dropout = 0}
                           .as_llama();
  read_setting(json, "max_position_embeddings", options.context_size);
  read_setting(json, "hidden_size", options.hidden_size);
  read_setting(json, "num_hidden_layers", options.num_layers);
  read_setting(json, "num_attention_heads", options.num_heads);
  read_setting(json, "num_key_value_heads", options.num_key_value_heads);
  read_setting(json, "intermediate_size", options.intermediate_size);
  read_setting(json, "rms_norm_eps", options.norm_eps);
  read_setting(json, "hidden_act", options.activation);
  read_setting(json, "rope_theta", *options.rotary_base);
  if (const io::Value* rotary = json.find("rope_parameters");
      rotary != nullptr && rotary->get_if<io::None>() == nullptr) {
    require_setting(*rotary, "rope_type", std::string("default"));
    read_setting(*rotary, "rope_theta", *options.rotary_base);
  }
  std::optional<int64_t> head_size;
  read_setting(json, "head_dim", head_size);
  MEZZO_CHECK(!head_size || *head_size == options.checked().head_size(),
              "head_dim is not hidden_size over num_attention_heads, which is not supported");
  return options;
}

/// Takes the weights of a folder by their names there, and gives them a Gpt's.
class WeightRenamer {
 public:
  explicit WeightRenamer(const std::filesystem::path& folder) : folder_(folder) {
    for (const std::filesystem::path& file : weight_files(folder)) {
      for (auto [name, value] : io::named_tensors(io::load(file, kCPU))) {
        for (const std::string_view prefix : {"transformer.", "model."}) {
          if (name.starts_with(prefix)) name.erase(0, prefix.size());
        }
        stored_[name] = value;
      }
    }
  }

  const Tensor& operator[](const std::string& name) const {
    const auto found = stored_.find(name);
    MEZZO_CHECK_AS(ValueError, found != stored_.end(), folder_.string(), " has no weight ", name);
    return found->second;
  }
  void add(const std::string& name, const Tensor& value) { state.emplace_back(name, value); }
  void rename_weight(const std::string& from, const std::string& to) {
    add(to + ".weight", (*this)[from + ".weight"]);
  }
  /// GPT-2 stores the matrix of a linear layer transposed.
  void rename_with_bias(const std::string& from, const std::string& to) {
    const Tensor& weight = (*this)[from + ".weight"];
    add(to + ".weight", weight.dim() == 2 ? weight.transpose(0, 1) : weight);
    add(to + ".bias", (*this)[from + ".bias"]);
  }

  nn::Named<Tensor> state;

 private:
  std::filesystem::path folder_;
  std::map<std::string, Tensor> stored_;
};

void rename_gpt2(WeightRenamer& weights, int64_t layers) {
  weights.rename_weight("wte", "word");
  weights.rename_weight("wpe", "place");
  weights.rename_with_bias("ln_f", "norm");
  for (int64_t i = 0; i < layers; ++i) {
    for (const auto& [from, to] : {std::pair{"ln_1", "norm1"},
                                   {"attn.c_attn", "qkv"},
                                   {"attn.c_proj", "out"},
                                   {"ln_2", "norm2"},
                                   {"mlp.c_fc", "up"},
                                   {"mlp.c_proj", "down"}})
      weights.rename_with_bias(concat("h.", i, '.', from), concat("blocks.", i, '.', to));
  }
}

void rename_llama(WeightRenamer& weights, int64_t layers) {
  weights.rename_weight("embed_tokens", "word");
  weights.rename_weight("norm", "norm");
  for (int64_t i = 0; i < layers; ++i) {
    for (const auto& [from, to] : {std::pair{"input_layernorm", "norm1"},
                                   {"self_attn.o_proj", "out"},
                                   {"post_attention_layernorm", "norm2"},
                                   {"mlp.gate_proj", "gate"},
                                   {"mlp.up_proj", "up"},
                                   {"mlp.down_proj", "down"}})
      weights.rename_weight(concat("layers.", i, '.', from), concat("blocks.", i, '.', to));
    Tensors projections;
    for (const char letter : {'q', 'k', 'v'})
      projections.push_back(weights[concat("layers.", i, ".self_attn.", letter, "_proj.weight")]);
    weights.add(concat("blocks.", i, ".qkv.weight"), cat(projections));
  }
}

}  // namespace

GptOptions read_gpt_options(const std::filesystem::path& folder) {
  GptOptions options;
  read_config(folder, [&](const io::Value& json) {
    std::string type;
    read_setting(json, "model_type", type);
    MEZZO_CHECK(type == "gpt2" || type == "llama", "model_type is ", io::to_json(type),
                R"(, but only "gpt2" and "llama" are supported)");
    options = type == "gpt2" ? gpt2_options(json) : llama_options(json);
    read_setting(json, "vocab_size", options.vocab_size);
    read_setting(json, "tie_word_embeddings", options.tie_embeddings);
    read_setting(json, "initializer_range", options.init_range);
    options.checked();
  });
  return options;
}

nn::Named<Tensor> read_gpt_weights(const std::filesystem::path& folder) {
  const GptOptions options = read_gpt_options(folder);
  WeightRenamer weights(folder);
  (options.rotary_base ? rename_llama : rename_gpt2)(weights, options.num_layers);
  const Tensor table = weights.state[0].second;
  weights.add("head.weight", options.tie_embeddings ? table : weights["lm_head.weight"]);
  return weights.state;
}

std::shared_ptr<Gpt> load_gpt(const std::filesystem::path& folder) {
  auto model = std::make_shared<Gpt>(read_gpt_options(folder));
  model->load_state_dict(read_gpt_weights(folder));
  model->eval();
  return model;
}

}  // namespace mezzo::models
