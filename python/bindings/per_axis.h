#pragma once

#include <set>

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
inline Field per_axis(Field field, Single single = Single::kAsNumber) {
  field.type = "typing.Any";
  field.get = [get = std::move(field.get), single](const void* options) -> py::object {
    py::object value = get(options);
    if (value.is_none() || py::isinstance<py::str>(value)) return value;
    py::tuple entries{py::list(value)};
    if (entries.size() == 1 && single == Single::kAsNumber) return entries[0];
    return entries;
  };
  field.set = [set = std::move(field.set)](void* options, py::handle value) {
    if (value.is_none() || PySequence_Check(value.ptr()) != 0) return set(options, value);
    set(options, py::make_tuple(value));
  };
  return field;
}

/// "Conv" and 2 give "Conv2d", which lives as long as the process.
inline const char* name_with_axes(const char* stem, int axes) {
  static std::set<std::string> names;
  return names.insert(concat(stem, axes, 'd')).first->c_str();
}

}  // namespace mezzo::python
