#pragma once

#include <set>

#include "mezzo/python/bindings/bindings.h"

/// Options that Python gives as one value for all spatial axes, or as a tuple.
namespace mezzo::python {

template <class T>
using OneOrMany = std::variant<T, std::vector<T>>;

template <class T>
std::vector<T> as_many(const OneOrMany<T>& values) {
  if (const T* one = std::get_if<T>(&values)) return {*one};
  return std::get<std::vector<T>>(values);
}

/// "conv" and 2 give "conv2d", which lives as long as the process.
inline const char* name_with_axes(const char* stem, int axes) {
  static std::set<std::string> names;
  return names.insert(concat(stem, axes, 'd')).first->c_str();
}

}  // namespace mezzo::python
