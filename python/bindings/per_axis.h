#pragma once

#include "mezzo/python/bindings/module_class.h"

/// Options that Python gives as one value for all spatial axes, or as a tuple.
namespace mezzo::python {

template <class T>
using OneOrMany = std::variant<T, std::vector<T>>;

template <class T>
std::vector<T> as_many(const OneOrMany<T>& values) {
  if (const T* one = std::get_if<T>(&values)) return {*one};
  return std::get<std::vector<T>>(values);
}

/// How an option that has a single entry reads back.
enum class Single : uint8_t { kAsTuple, kAsNumber };

/// Makes a field that holds a sequence accept a number, and read back as a plain tuple.
Field per_axis(Field field, Single single = Single::kAsNumber);

/// "Conv" and 2 give "Conv2d", which lives as long as the process.
const char* name_with_axes(const char* stem, int axes);

}  // namespace mezzo::python
