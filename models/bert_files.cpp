#include "mezzo/models/bert_files.h"

#include <fstream>
#include <map>
#include <set>
#include <sstream>

#include "mezzo/io/checkpoint.h"
#include "mezzo/io/json.h"

namespace mezzo::models {
namespace {

namespace fs = std::filesystem;

constexpr const char *kConfig = "config.json", *kWeights = "model.safetensors",
                     *kTorchWeights = "pytorch_model.bin";
constexpr std::string_view kPrefix = "bert.";

/// Runs `read` on the contents of a JSON file, and names that file in any error.
template <class Read>
auto read_json(const fs::path& path, const Read& read) {
  constexpr size_t kMostDepth = 32;
  const std::ifstream file(path, std::ios::binary);
  if (!file) throw io::FileError(errno, path);
  std::ostringstream text;
  text << file.rdbuf();
  try {
    return read(io::parse_json(text.view(), kMostDepth));
  } catch (const Error& error) {
    fail<ValueError>(path.string(), ": ", error.what());
  }
}

template <class T>
void assign(T& setting, const io::Value& value) {
  setting = value.as<T>();
}
void assign(double& setting, const io::Value& value) { setting = value.number(); }
template <class T>
void assign(std::optional<T>& setting, const io::Value& value) {
  setting.reset();
  if (value.get_if<io::None>() == nullptr) assign(setting.emplace(), value);
}

template <class T>
io::Value as_value(const T& setting) {
  return setting;
}
template <class T>
io::Value as_value(const std::optional<T>& setting) {
  return setting ? io::Value(*setting) : io::Value();
}

/// Leaves `setting` alone if the file does not have it.
template <class T>
void read_setting(const io::Value& json, const std::string& name, T& setting) {
  try {
    if (const io::Value* value = json.find(name)) assign(setting, *value);
  } catch (const Error& error) {
    fail(name, ": ", error.what());
  }
}

BertConfig config_from(const io::Value& json) {
  const auto require = [&](const char* name, const auto& wanted) {
    auto found = wanted;
    read_setting(json, name, found);
    MEZZO_CHECK(found == wanted, name, " is ", io::to_json(found), ", but only ",
                io::to_json(wanted), " is supported");
  };
  require("model_type", std::string("bert"));
  require("position_embedding_type", std::string("absolute"));
  require("add_cross_attention", false);
  // Each of these changes what the weights mean, or which file holds them.
  for (const char* name : {"quantization_config", "transformers_weights"}) {
    const io::Value* value = json.find(name);
    MEZZO_CHECK(value == nullptr || value->get_if<io::None>(), name, " is not supported");
  }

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

std::set<fs::path> shards_in(const fs::path& index_file) {
  return read_json(index_file, [&](const io::Value& index) {
    std::set<fs::path> files;
    for (const auto& entry : index["weight_map"].as<io::Dict>())
      files.insert(index_file.parent_path() / fs::path(entry.second.as<std::string>()).filename());
    return files;
  });
}

std::set<fs::path> weight_files(const fs::path& folder) {
  MEZZO_CHECK_AS(ValueError, !fs::exists(folder / "adapter_config.json"), folder.string(),
                 " holds an adapter, which Mezzo does not apply; merge it into the weights first");
  for (const std::string name : {kWeights, kTorchWeights}) {
    if (fs::exists(folder / name)) return {folder / name};
    if (const fs::path index = folder / (name + ".index.json"); fs::exists(index))
      return shards_in(index);
  }
  fail<ValueError>(folder.string(), " has no ", kWeights, " and no ", kTorchWeights);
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
  return read_json(folder / kConfig, config_from);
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
