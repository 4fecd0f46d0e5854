#include "mezzo/models/pretrained_files.h"

#include <fstream>
#include <sstream>

#include "mezzo/io/files.h"

namespace mezzo::models::pretrained_files {
namespace {

namespace fs = std::filesystem;

constexpr const char* kTorchWeights = "pytorch_model.bin";

void read_json(const fs::path& path, const std::function<void(const io::Value&)>& read) {
  constexpr size_t kMostDepth = 32;
  const std::ifstream file(path, std::ios::binary);
  if (!file) throw io::FileError(errno, path);
  std::ostringstream text;
  text << file.rdbuf();
  try {
    read(io::parse_json(text.view(), kMostDepth));
  } catch (const Error& error) {
    fail<ValueError>(path.string(), ": ", error.what());
  }
}

std::set<fs::path> shards_in(const fs::path& index_file) {
  std::set<fs::path> files;
  read_json(index_file, [&](const io::Value& index) {
    for (const auto& entry : index["weight_map"].as<io::Dict>())
      files.insert(index_file.parent_path() / fs::path(entry.second.as<std::string>()).filename());
  });
  return files;
}

}  // namespace

void read_config(const fs::path& folder, const std::function<void(const io::Value&)>& read) {
  read_json(folder / kConfig, [&](const io::Value& json) {
    // Each of these changes what the weights mean, or which file holds them.
    for (const char* name : {"quantization_config", "transformers_weights"})
      refuse_setting(json, name);
    read(json);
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

void refuse_setting(const io::Value& json, const std::string& name) {
  const io::Value* value = json.find(name);
  MEZZO_CHECK(value == nullptr || value->get_if<io::None>(), name, " is not supported");
}

}  // namespace mezzo::models::pretrained_files
