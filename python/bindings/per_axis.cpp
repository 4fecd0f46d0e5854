#include "mezzo/python/bindings/per_axis.h"

#include <set>

namespace mezzo::python {

Field per_axis(Field field, Single single) {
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

const char* name_with_axes(const char* stem, int axes) {
  static std::set<std::string> names;
  return names.insert(concat(stem, axes, 'd')).first->c_str();
}

}  // namespace mezzo::python
