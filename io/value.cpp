#include "mezzo/io/value.h"

namespace mezzo::io {

void Value::fail_to_be(const Value& wanted) const {
  constexpr std::array<const char*, std::variant_size_v<Variant>> kKinds = {
      "None",    "a boolean",    "an integer",        "an integer beyond 64 bits",
      "a float", "a string",     "a tensor",          "a list",
      "a tuple", "a dictionary", "a string of bytes", "an object"};
  fail(kKinds[held_.index()], " stands where ", kKinds[wanted.held_.index()], " is needed");
}

void Value::set_metadata(Value metadata) {
  metadata_ = std::make_shared<const Value>(std::move(metadata));
}

double Value::number() const {
  const auto* integer = get_if<int64_t>();
  return integer != nullptr ? static_cast<double>(*integer) : as<double>();
}

const List& Value::items() const {
  const auto* tuple = get_if<Tuple>();
  return tuple != nullptr ? tuple->items : as<List>();
}

const Value* Value::find(const Key& key) const {
  for (const auto& entry : as<Dict>()) {
    if (entry.first == key) return &entry.second;
  }
  return nullptr;
}

const Value& Value::operator[](const Key& key) const {
  const Value* found = find(key);
  MEZZO_CHECK(found, "the key '", text_of(key), "' is missing");
  return *found;
}

std::string text_of(const Key& key) {
  const auto* name = std::get_if<std::string>(&key);
  return name != nullptr ? *name : std::to_string(std::get<int64_t>(key));
}

std::vector<std::pair<std::string, Tensor>> named_tensors(const Value& dict) {
  std::vector<std::pair<std::string, Tensor>> tensors;
  for (const auto& [key, value] : dict.as<Dict>())
    tensors.emplace_back(text_of(key), value.as<Tensor>());
  return tensors;
}

}  // namespace mezzo::io
