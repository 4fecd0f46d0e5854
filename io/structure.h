#pragma once

#include "mezzo/io/value.h"

/// A nested value as JSON that refers to its tensors by name. docs/checkpoints.md has the grammar.
namespace mezzo::io {

/// How many containers may enclose a value.
inline constexpr int kMostNesting = 64;
/// Beyond this a JSON parser overflows.
inline constexpr size_t kMostIntegerDigits = 300;

struct Structure {
  std::string json;
  /// Under distinct names: the keys and positions that lead to each, joined by dots.
  std::vector<std::pair<std::string, Tensor>> tensors;
};

Structure encode_structure(const Value& value);

using TensorFinder = std::function<Tensor(const std::string& name, Device saved_on)>;
Value decode_structure(std::string_view json, const TensorFinder& find_tensor);

}  // namespace mezzo::io
