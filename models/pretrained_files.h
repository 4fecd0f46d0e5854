#pragma once

#include <filesystem>
#include <functional>
#include <set>

#include "mezzo/io/json.h"

/// Reading the folders of Hugging Face's transformers, for any model.
namespace mezzo::models::pretrained_files {

inline constexpr const char *kConfig = "config.json", *kWeights = "model.safetensors";

/// Runs `read` on the folder's settings, and names their file in any error.
void read_config(const std::filesystem::path& folder,
                 const std::function<void(const io::Value& json)>& read);

/// In either format, whole or in shards.
std::set<std::filesystem::path> weight_files(const std::filesystem::path& folder);

template <class T>
void assign(T& setting, const io::Value& value) {
  setting = value.as<T>();
}
inline void assign(double& setting, const io::Value& value) { setting = value.number(); }
template <class T>
void assign(std::optional<T>& setting, const io::Value& value) {
  setting.reset();
  if (value.get_if<io::None>() == nullptr) assign(setting.emplace(), value);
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

/// Raises if the file has another value.
template <class T>
void require_setting(const io::Value& json, const std::string& name, const T& wanted) {
  T found = wanted;
  read_setting(json, name, found);
  MEZZO_CHECK(found == wanted, name, " is ", io::to_json(found), ", but only ", io::to_json(wanted),
              " is supported");
}

/// Raises if the file has any value but null.
void refuse_setting(const io::Value& json, const std::string& name);

}  // namespace mezzo::models::pretrained_files
