#include "mezzo/models/bert_files.h"

#include <map>
#include <set>

#include "mezzo/io/checkpoint.h"
#include "mezzo/io/json.h"
#include "mezzo/models/pretrained_files.h"

namespace mezzo::models {
namespace {

namespace fs = std::filesystem;
using namespace pretrained_files;

constexpr std::string_view kPrefix = "bert.";

template <class T>
io::Value as_value(const T& setting) {
  return setting;
}
template <class T>
io::Value as_value(const std::optional<T>& setting) {
  return setting ? io::Value(*setting) : io::Value();
}

BertConfig config_from(const io::Value& json) {
  require_setting(json, "model_type", std::string("bert"));
  require_setting(json, "position_embedding_type", std::string("absolute"));
  require_setting(json, "add_cross_attention", false);

  BertConfig config;
  BertConfig::each_setting(
      [&](const char* name, auto member) { read_setting(json, name, config.*member); });
  int64_t count = 2;
  io::Dict names;
  read_setting(json, "num_labels", count);
  read_setting(json, "id2label", names);
  config.labels = BertConfig::numbered_labels(names.empty() ? count : std::ssize(names));
  for (size_t i = 0; i < names.size(); ++i)
    read_setting(json["id2label"], std::to_string(i), config.labels[i]);
  return config.checked();
}

std::string json_of(const BertConfig& config, const std::string& architecture) {
  io::Dict json{{"model_type", std::string("bert")}, {"architectures", io::List{architecture}}};
  BertConfig::each_setting(
      [&](const char* name, auto member) { json.emplace_back(name, as_value(config.*member)); });
  io::Dict names, numbers;
  std::set<std::string> seen;
  for (int64_t i = 0; i < std::ssize(config.labels); ++i) {
    names.emplace_back(std::to_string(i), config.labels[i]);
    if (seen.insert(config.labels[i]).second) numbers.emplace_back(config.labels[i], i);
  }
  json.emplace_back("id2label", std::move(names));
  json.emplace_back("label2id", std::move(numbers));
  return io::to_json(json) + '\n';
}

/// One name for a weight, however a model or a file spells it.
std::string plain_name(std::string name) {
  for (const std::string_view prefix : {std::string_view("module."), kPrefix}) {
    if (name.starts_with(prefix)) name.erase(0, prefix.size());
  }
  if (name.ends_with("LayerNorm.gamma")) name.replace(name.rfind('.'), name.size(), ".weight");
  if (name.ends_with("LayerNorm.beta")) name.replace(name.rfind('.'), name.size(), ".bias");
  return name;
}

}  // namespace

BertConfig read_bert_config(const fs::path& folder) {
  BertConfig config;
  read_config(folder, [&](const io::Value& json) { config = config_from(json); });
  return config;
}

nn::LoadReport load_bert_weights(nn::Module& model, const fs::path& folder,
                                 bool ignore_mismatched_sizes) {
  const nn::Named<Tensor> own = model.named_parameters(true, /*remove_duplicate=*/false);
  std::map<std::string, std::pair<std::string, Tensor>> targets;
  for (const auto& entry : own) targets.emplace(plain_name(entry.first), entry);

  nn::LoadReport report;
  nn::Named<Tensor> state;
  std::set<const TensorImpl*> filled;
  for (const fs::path& file : weight_files(folder)) {
    for (const auto& [name, value] : io::named_tensors(io::load(file, kCPU))) {
      // Older files hold the numbers of the positions, which are no weight.
      if (plain_name(name) == "embeddings.position_ids") continue;
      const auto target = targets.find(plain_name(name));
      if (target != targets.end() && target->second.second.shape() == value.shape()) {
        state.emplace_back(target->second.first, value);
        filled.insert(&target->second.second.impl());
        continue;
      }
      MEZZO_CHECK_AS(ValueError, target == targets.end() || ignore_mismatched_sizes, file.string(),
                     ": ", name, " has shape ", value.shape(), ", but the model's has ",
                     target->second.second.shape(), "; ignore_mismatched_sizes leaves it out");
      report.unexpected_keys.push_back(name);
    }
  }
  MEZZO_CHECK_AS(ValueError, !state.empty(), folder.string(), " has no weight of this BERT");
  model.load_state_dict(state, /*strict=*/false);
  // A tied weight needs only one of its names.
  for (const auto& [name, parameter] : own) {
    if (filled.insert(&parameter.impl()).second) report.missing_keys.push_back(name);
  }
  return report;
}

void save_bert(const nn::Module& model, const BertConfig& config, const std::string& architecture,
               const fs::path& folder) {
  io::Dict weights;
  std::set<const TensorImpl*> saved;
  for (const auto& [name, parameter] : model.named_parameters(true, /*remove_duplicate=*/false)) {
    if (saved.insert(&parameter.impl()).second) {
      weights.emplace_back(name, parameter.detach());
    } else if (!config.tie_word_embeddings) {
      weights.emplace_back(name, parameter.detach().clone());
    }
  }
  const std::string json = json_of(config, architecture);
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) throw io::FileError(error.value(), folder);
  io::save(weights, folder / kWeights);
  io::write_atomically(folder / kConfig,
                       [&](const io::Sink& sink) { sink(std::as_bytes(std::span(json))); });
}

}  // namespace mezzo::models
