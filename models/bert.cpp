#include "mezzo/models/bert.h"

#include "mezzo/models/bert_parts.h"
#include "mezzo/nn/linear.h"
#include "mezzo/nn/module_list.h"
#include "mezzo/ops/arithmetic.h"
#include "mezzo/ops/creation.h"
#include "mezzo/ops/gather.h"
#include "mezzo/ops/join.h"
#include "mezzo/ops/logic.h"
#include "mezzo/ops/math.h"
#include "mezzo/ops/stacked_linear.h"
#include "mezzo/ops/view.h"

namespace mezzo::models {
namespace {

using namespace bert_parts;

constexpr std::array kProjections = {"query", "key", "value"};

void add_output(nn::Module& output, int64_t inputs, const BertConfig& config) {
  add_linear(output, "dense", inputs, config.hidden_size, config);
  add_norm(output, config);
  add_dropout(output, config.hidden_dropout_prob);
}

Tensor run_output(nn::Module& layer, const std::string& path, const Tensor& input,
                  const Tensor& skipped) {
  return within(layer, path, input, skipped, [&](const Tensor& x, const Tensor& residual) {
    nn::Module& output = layer.get_submodule(path);
    return run(output, "LayerNorm", residual + run(output, "dropout", run(output, "dense", x)));
  });
}

/// Where transformers gives a tuple, hooks expect one.
std::tuple<Tensor, Tensor> as_first(const Tensor& x) { return {x, {}}; }

bool is_plain_throughout(nn::Module& root) {
  bool is_plain = true;
  root.apply([&](const nn::Module& part) { is_plain = is_plain && part.is_plain(); });
  return is_plain;
}

Tensor pick(const Tensor& x, const Tensor& rows) {
  return rows.defined() ? index_select(flatten(x, 0, -2), 0, rows) : x;
}

void check_inputs(const BertInputs& inputs, const BertConfig& config) {
  const Shape& shape = inputs.input_ids.shape();
  MEZZO_CHECK(shape.size() == (inputs.is_packed() ? 1 : 2) && shape.back() > 0,
              "BERT: input_ids must be ", inputs.is_packed() ? "[tokens]" : "[batch, length]",
              ", but is ", shape);
  const auto check_fits = [&](const char* name, const Tensor& x) {
    MEZZO_CHECK(!x.defined() || (x.dim() > 0 && broadcasts_to(x.shape(), shape)), "BERT: ", name,
                ' ', x.shape(), " does not fit input_ids ", shape);
  };
  check_fits("attention_mask", inputs.attention_mask);
  check_fits("token_type_ids", inputs.token_type_ids);
  check_fits("position_ids", inputs.position_ids);
  if (inputs.is_packed()) {
    MEZZO_CHECK(inputs.position_ids.defined() && !inputs.attention_mask.defined(),
                "BERT: a packed batch needs position_ids, and has no attention_mask");
  } else {
    MEZZO_CHECK(inputs.position_ids.defined() || shape[1] <= config.max_position_embeddings,
                "BERT: input_ids has ", shape[1], " tokens in a row, but the model has ",
                config.max_position_embeddings, " positions");
  }
}

}  // namespace

BertLayer::BertLayer(const BertConfig& config) : config(config.checked()) {
  const int64_t width = config.hidden_size;
  for (const char* name : kProjections)
    add_linear(group(*this, "attention.self"), name, width, width, config);
  add_output(group(*this, "attention.output"), width, config);
  add_linear(group(*this, "intermediate"), "dense", width, config.intermediate_size, config);
  add_output(group(*this, "output"), config.intermediate_size, config);
}

/// Queries, keys and values side by side: from one GEMM, unless a layer is hooked or replaced.
Tensor BertLayer::project(const Tensor& x) {
  nn::Module& layers = get_submodule("attention.self");
  Tensors weights, biases;
  for (const char* name : kProjections) {
    const auto* layer = dynamic_cast<const nn::Linear*>(&layers.get_submodule(name));
    if (layer == nullptr || !layer->is_plain() || !layer->bias.defined()) break;
    weights.push_back(layer->weight);
    biases.push_back(layer->bias);
  }
  if (weights.size() == kProjections.size())
    return stacked_linear(x, weights, biases, /*stay_stacked=*/true);
  Tensors parts;
  for (const char* name : kProjections) parts.push_back(run(layers, name, x));
  return cat(parts, -1);
}

Tensor BertLayer::attend(const Tensor& x, const Tensor& visible, const Packing& packing) {
  const Tensor all = unflatten(project(x), -1, {3, config.num_attention_heads, -1});
  const AttentionOptions options{visible, is_training() ? config.attention_probs_dropout_prob : 0,
                                 config.is_decoder};
  if (packing.starts.defined()) {
    const Tensors heads = unbind(all, 1);
    return flatten(packed_attention(heads[0], heads[1], heads[2], packing, options), 1);
  }
  const Tensors heads = unbind(all.permute({2, 0, 3, 1, 4}), 0);
  return flatten(
      scaled_dot_product_attention(heads[0], heads[1], heads[2], options).transpose(1, 2), 2);
}

Tensor BertLayer::forward(const Tensor& x, const Tensor& visible, const Packing& packing,
                          const Tensor& rows) {
  const auto attend_to = [&](const Tensor& all) { return as_first(attend(all, visible, packing)); };
  const Tensor mixed = std::get<0>(within(*this, "attention", x, [&](const Tensor& all) {
    const Tensor attended = std::get<0>(within(*this, "attention.self", all, attend_to));
    return as_first(run_output(*this, "attention.output", pick(attended, rows), pick(all, rows)));
  }));
  const Tensor widened = within(*this, "intermediate", mixed, [&](const Tensor& given) {
    return config.activate(run(*this, "intermediate.dense", given));
  });
  return run_output(*this, "output", widened, mixed);
}

BertModel::BertModel(const BertConfig& config, bool add_pooling_layer) : config(config.checked()) {
  nn::Module& embeddings = group(*this, "embeddings");
  add_embedding(embeddings, "word_embeddings", config.vocab_size, config.pad_token_id, config);
  add_embedding(embeddings, "position_embeddings", config.max_position_embeddings, {}, config);
  add_embedding(embeddings, "token_type_embeddings", config.type_vocab_size, {}, config);
  add_norm(embeddings, config);
  add_dropout(embeddings, config.hidden_dropout_prob);
  const auto layers = group(*this, "encoder").add<nn::ModuleList>("layer");
  for (int64_t i = 0; i < config.num_hidden_layers; ++i) layers->append<BertLayer>(config);
  if (add_pooling_layer)
    add_linear(group(*this, "pooler"), "dense", config.hidden_size, config.hidden_size, config);
}

Tensor BertModel::embed(const Tensor& ids, const BertInputs& inputs) {
  nn::Module& embeddings = get_submodule("embeddings");
  const Tensor types =
      inputs.token_type_ids.defined() ? inputs.token_type_ids : zeros({1}, kInt64, ids.device());
  const Tensor positions = inputs.position_ids.defined()
                               ? inputs.position_ids
                               : arange(0, ids.size(1), 1, kInt64, ids.device());
  const Tensor words = run(embeddings, "word_embeddings", ids);
  const Tensor typed = words + run(embeddings, "token_type_embeddings", types);
  const Tensor placed = typed + run(embeddings, "position_embeddings", positions);
  return run(embeddings, "dropout", run(embeddings, "LayerNorm", placed));
}

Tensor BertModel::encode(Tensor x, const BertInputs& inputs, const Tensor& rows) {
  Tensor visible;
  if (const Tensor& mask = inputs.attention_mask; mask.defined())
    visible = (mask != 0).reshape({-1, 1, 1, mask.size(-1)});
  const auto& layers = get_submodule("encoder.layer").members();
  MEZZO_CHECK(!layers.empty(), "BERT: encoder.layer is empty");
  for (const nn::Member& member : layers) {
    auto* layer = dynamic_cast<BertLayer*>(member.child.get());
    MEZZO_CHECK(layer != nullptr, "BERT: encoder.layer.", member.name, " is no BertLayer");
    const Tensor wanted = &member == &layers.back() ? rows : Tensor();
    if (wanted.defined() ? is_plain_throughout(*layer) : layer->is_plain()) {
      x = nn::call(*layer, x, visible, inputs.packing, wanted);
    } else {
      // A hook or a replacement sees every token.
      x = pick(inputs.is_packed() ? nn::call(*layer, x, visible, inputs.packing)
                                  : nn::call(*layer, x, visible),
               wanted);
    }
  }
  return x;
}

BertOutput BertModel::forward(const BertInputs& inputs, const Tensor& rows) {
  check_inputs(inputs, config);
  const Tensor embedded = within(*this, "embeddings", inputs.input_ids,
                                 [&](const Tensor& ids) { return embed(ids, inputs); });
  const bool picks_early = get_submodule("encoder").is_plain();
  const Tensor encoded = std::get<0>(within(*this, "encoder", embedded, [&](const Tensor& given) {
    return as_first(encode(given, inputs, picks_early ? rows : Tensor()));
  }));
  const Tensor x = picks_early ? encoded : pick(encoded, rows);
  if (!has_pooler()) return {x, {}};
  return {x, within(*this, "pooler", x, [&](const Tensor& given) {
            const Tensor first = rows.defined() ? given : pick(given, first_tokens(inputs));
            return tanh(run(*this, "pooler.dense", first));
          })};
}

Tensor first_tokens(const BertInputs& inputs) {
  const Tensor &ids = inputs.input_ids, &starts = inputs.packing.starts;
  if (inputs.is_packed()) return starts.narrow(0, 0, starts.numel() - 1);
  return arange(0, ids.numel(), std::max<int64_t>(ids.size(-1), 1), kInt64, ids.device());
}

}  // namespace mezzo::models
