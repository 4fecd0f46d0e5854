#include "mezzo/io/json.h"

#include <limits>
#include <set>

#include <nlohmann/json.hpp>

namespace mezzo::io {
namespace {

using Json = nlohmann::json;

/// Receives the parser's events. The library's own tree has no limits, and would lose the order of
/// keys, their repeats, and the digits of long integers.
class Builder {
 public:
  explicit Builder(size_t max_depth) : max_depth_(max_depth) {}

  Value take() { return std::move(root_); }

  bool null() { return add({}); }
  bool boolean(bool value) { return add(value); }
  bool number_integer(int64_t value) { return add(value); }
  bool number_unsigned(uint64_t value) {
    if (value > std::numeric_limits<int64_t>::max()) return add(BigInt{std::to_string(value)});
    return add(static_cast<int64_t>(value));
  }
  bool number_float(double value, const std::string& text) {
    const bool whole = text.find_first_not_of("-0123456789") == std::string::npos;
    return whole ? add(BigInt{text}) : add(value);
  }
  bool string(std::string& value) { return add(std::move(value)); }
  static bool binary(Json::binary_t& /*value*/) { return false; }

  bool start_array(size_t /*size*/) { return open(List{}); }
  bool start_object(size_t /*size*/) { return open(Dict{}); }
  bool key(std::string& name) {
    std::get<Dict>(open_.back()).emplace_back(std::move(name), Value());
    return true;
  }
  bool end_array() { return add(close<List>()); }
  bool end_object() {
    Dict dict = close<Dict>();
    check_keys_differ(dict);
    return add(std::move(dict));
  }

  static bool parse_error(size_t position, const std::string& /*token*/,
                          const Json::exception& /*error*/) {
    fail("the JSON is invalid at byte ", position);
  }

 private:
  bool open(std::variant<List, Dict> container) {
    MEZZO_CHECK(open_.size() < max_depth_, "the JSON is nested too deeply");
    open_.push_back(std::move(container));
    return true;
  }

  template <class Container>
  Container close() {
    Container finished = std::get<Container>(std::move(open_.back()));
    open_.pop_back();
    return finished;
  }

  bool add(Value value) {
    MEZZO_CHECK(++count_ <= kMostJsonValues, "there are more than ", kMostJsonValues, " values");
    if (open_.empty()) {
      root_ = std::move(value);
    } else if (auto* list = std::get_if<List>(&open_.back())) {
      list->push_back(std::move(value));
    } else {
      std::get<Dict>(open_.back()).back().second = std::move(value);
    }
    return true;
  }

  size_t max_depth_;
  int64_t count_ = 0;
  std::vector<std::variant<List, Dict>> open_;
  Value root_;
};

void write(const Value& value, std::string& out) {
  const auto separate = [&] {
    if (out.back() != '[' && out.back() != '{') out += ',';
  };
  if (const auto* list = value.get_if<List>()) {
    out += '[';
    for (const Value& item : *list) {
      separate();
      write(item, out);
    }
    out += ']';
  } else if (const auto* dict = value.get_if<Dict>()) {
    out += '{';
    for (const auto& [key, item] : *dict) {
      separate();
      out += Json(text_of(key)).dump() + ':';
      write(item, out);
    }
    out += '}';
  } else if (const auto* flag = value.get_if<bool>()) {
    out += *flag ? "true" : "false";
  } else if (const auto* integer = value.get_if<int64_t>()) {
    out += std::to_string(*integer);
  } else if (const auto* big = value.get_if<BigInt>()) {
    out += big->digits;
  } else if (const auto* number = value.get_if<double>()) {
    out += Json(*number).dump();
  } else {
    out += value.get_if<None>() != nullptr ? "null" : Json(value.as<std::string>()).dump();
  }
}

}  // namespace

Value parse_json(std::string_view text, size_t max_depth) {
  // The parser would take a zero byte for the end.
  MEZZO_CHECK(text.find('\0') == std::string_view::npos, "the JSON holds a zero byte");
  Builder builder(max_depth);
  Json::sax_parse(text.begin(), text.end(), &builder);
  return builder.take();
}

std::string to_json(const Value& value) {
  std::string text;
  try {
    write(value, text);
  } catch (const Json::type_error&) {
    fail<ValueError>("a string is not valid UTF-8");
  }
  return text;
}

void check_keys_differ(const Dict& dict) {
  std::set<Key> seen;
  for (const auto& entry : dict)
    MEZZO_CHECK(seen.insert(entry.first).second, "the key '", text_of(entry.first),
                "' is repeated");
}

}  // namespace mezzo::io
