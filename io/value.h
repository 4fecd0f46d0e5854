#pragma once

#include <concepts>
#include <memory>
#include <string>
#include <variant>

#include "mezzo/core/tensor.h"

namespace mezzo::io {

class Value;

using None = std::monostate;
/// An integer beyond 64 bits, such as the state of NumPy's generator, in decimal.
struct BigInt {
  std::string digits;
};
using List = std::vector<Value>;
/// A list that Python sees as a tuple.
struct Tuple {
  List items;
};
using Key = std::variant<std::string, int64_t>;
/// Keeps its order.
using Dict = std::vector<std::pair<Key, Value>>;
/// Python's bytes. Like an Object, it comes only from a file of `torch.save`, and cannot be saved.
struct Bytes {
  std::string data;
};
/// Another of Python's values, such as a "set" or a "numpy.ndarray". docs/checkpoints.md lists
/// them.
struct Object {
  std::string type;
  List fields;
};

/// What a checkpoint holds: tensors and plain values, nested.
class Value {
 public:
  using Variant = std::variant<None, bool, int64_t, BigInt, double, std::string, Tensor, List,
                               Tuple, Dict, Bytes, Object>;

  Value() = default;
  template <class T>
    requires(!std::same_as<T, Value> && std::constructible_from<Variant, T>)
  Value(T held) : held_(std::move(held)) {}

  const Variant& variant() const { return held_; }
  template <class T>
  const T* get_if() const {
    return std::get_if<T>(&held_);
  }
  /// Raises if the value is of another kind.
  template <class T>
  const T& as() const {
    if (get_if<T>() == nullptr) fail_to_be(Value(T{}));
    return *get_if<T>();
  }
  /// An integer or a float.
  double number() const;
  /// The items of a list or a tuple.
  const List& items() const;

  /// These search a dictionary. For a missing key the first gives null, and the second raises.
  const Value* find(const Key& key) const;
  const Value& operator[](const Key& key) const;

  /// Null unless the value is an OrderedDict of Python. It then gives its `_metadata`, in which a
  /// state dict records the versions of its modules, or None. Only PyTorch's format keeps it.
  const Value* metadata() const { return metadata_.get(); }
  void set_metadata(Value metadata);

 private:
  [[noreturn]] void fail_to_be(const Value& wanted) const;

  Variant held_;
  std::shared_ptr<const Value> metadata_;
};

std::string text_of(const Key& key);

/// Between a dictionary and named tensors, as in a module's state dict.
template <class NamedTensors>
Dict to_dict(const NamedTensors& tensors) {
  return {tensors.begin(), tensors.end()};
}
std::vector<std::pair<std::string, Tensor>> named_tensors(const Value& dict);

}  // namespace mezzo::io
