#include "mezzo/io/structure.h"

#include <cmath>
#include <limits>
#include <set>

#include "mezzo/io/json.h"
#include "mezzo/io/safetensors.h"

namespace mezzo::io {
namespace {

/// A dictionary costs three levels of JSON, and a tensor two.
constexpr size_t kMostJsonDepth = 3 * kMostNesting + 2;

Value tagged(const char* tag, Value body) {
  Dict node;
  node.emplace_back(tag, std::move(body));
  return node;
}

class Encoder {
 public:
  Structure run(const Value& root) {
    std::string json = to_json(encode(root));
    return {std::move(json), std::move(tensors_)};
  }

 private:
  Value encode(const Value& value) {
    if (const auto* tensor = value.get_if<Tensor>()) return encode_tensor(*tensor);
    if (const auto* list = value.get_if<List>()) return encode_items(*list);
    if (const auto* tuple = value.get_if<Tuple>())
      return tagged("tuple", encode_items(tuple->items));
    if (const auto* dict = value.get_if<Dict>()) return tagged("dict", encode_entries(*dict));
    if (const auto* number = value.get_if<double>(); number != nullptr && !std::isfinite(*number))
      return tagged("float", std::isnan(*number) ? "nan" : *number > 0 ? "inf" : "-inf");
    MEZZO_CHECK_AS(ValueError, !value.get_if<Bytes>() && !value.get_if<Object>(), "the value at '",
                   path(), "' is of a kind that can be loaded, but not saved");
    if (const auto* big = value.get_if<BigInt>()) {
      MEZZO_CHECK_AS(ValueError, big->digits.size() <= kMostIntegerDigits, "the integer at '",
                     path(), "' has more than ", kMostIntegerDigits, " digits");
    }
    return value;
  }

  Value encode_child(const Key& key, const Value& child) {
    path_.push_back(text_of(key));
    MEZZO_CHECK_AS(ValueError, path_.size() <= kMostNesting, "'", path(), "' is nested more than ",
                   kMostNesting, " deep");
    Value encoded = encode(child);
    path_.pop_back();
    return encoded;
  }

  List encode_items(const List& items) {
    List encoded;
    for (const Value& item : items) encoded.push_back(encode_child(std::ssize(encoded), item));
    return encoded;
  }

  List encode_entries(const Dict& dict) {
    check_keys_differ(dict);
    List encoded;
    for (const auto& [key, item] : dict) {
      List pair;
      pair.push_back(std::visit([](const auto& held) { return Value(held); }, key));
      pair.push_back(encode_child(key, item));
      encoded.emplace_back(std::move(pair));
    }
    return encoded;
  }

  Value encode_tensor(const Tensor& tensor) {
    MEZZO_CHECK_AS(ValueError, tensor.defined(), "the tensor at '", path(), "' is undefined");
    const std::string wanted = path_.empty() ? "tensor" : path();
    std::string name = wanted;
    for (int copy = 2; !names_.insert(name).second; ++copy) name = concat(wanted, '#', copy);
    tensors_.emplace_back(name, tensor);
    return tagged("tensor", List{name, concat(tensor.device())});
  }

  std::string path() const {
    std::string joined;
    for (size_t i = 0; i < path_.size(); ++i) joined += (i > 0 ? "." : "") + path_[i];
    return joined;
  }

  std::vector<std::string> path_;
  std::set<std::string> names_{safetensors::kMetadataKey};
  std::vector<std::pair<std::string, Tensor>> tensors_;
};

const List& pair_from(const Value& value) {
  const List& pair = value.as<List>();
  MEZZO_CHECK(pair.size() == 2, "a list of ", pair.size(), " items stands where a pair is needed");
  return pair;
}

double special_float(const std::string& name) {
  using Limits = std::numeric_limits<double>;
  if (name == "nan") return Limits::quiet_NaN();
  MEZZO_CHECK(name == "inf" || name == "-inf", "'", name, "' is no float");
  return name == "inf" ? Limits::infinity() : -Limits::infinity();
}

struct Decoder {
  const TensorFinder& find_tensor;

  Value decode(const Value& node, int depth) const {
    MEZZO_CHECK(depth <= kMostNesting, "the structure is nested too deeply");
    if (const auto* list = node.get_if<List>()) return decode_items(*list, depth);
    const auto* object = node.get_if<Dict>();
    if (object == nullptr) return node;
    MEZZO_CHECK(object->size() == 1, "an object of the structure has ", object->size(), " tags");
    const std::string tag = text_of(object->front().first);
    const Value& body = object->front().second;
    if (tag == "tuple") return Tuple{decode_items(body.as<List>(), depth)};
    if (tag == "dict") return decode_entries(body.as<List>(), depth);
    if (tag == "float") return special_float(body.as<std::string>());
    MEZZO_CHECK(tag == "tensor", "the structure has the unknown tag '", tag, "'");
    const List& pair = pair_from(body);
    return find_tensor(pair[0].as<std::string>(), Device::parse(pair[1].as<std::string>()));
  }

  List decode_items(const List& nodes, int depth) const {
    List items;
    for (const Value& node : nodes) items.push_back(decode(node, depth + 1));
    return items;
  }

  Dict decode_entries(const List& nodes, int depth) const {
    Dict dict;
    for (const Value& node : nodes) {
      const List& pair = pair_from(node);
      const auto* index = pair[0].get_if<int64_t>();
      dict.emplace_back(index != nullptr ? Key(*index) : Key(pair[0].as<std::string>()),
                        decode(pair[1], depth + 1));
    }
    check_keys_differ(dict);
    return dict;
  }
};

}  // namespace

Structure encode_structure(const Value& value) { return Encoder().run(value); }

Value decode_structure(std::string_view json, const TensorFinder& find_tensor) {
  return Decoder{find_tensor}.decode(parse_json(json, kMostJsonDepth), 0);
}

}  // namespace mezzo::io
