#pragma once

#include "mezzo/python/bindings/bindings.h"

namespace mezzo::python {

/// Lets the functions and methods of these names take NumPy's `axis` and `keepdims`, as PyTorch's
/// do. Call it once they are bound.
inline void accept_numpy_keywords(Scopes& scopes, std::initializer_list<const char*> names) {
  for (const char* name : names) {
    const py::handle function = scopes.functions.attr(name);
    for (const auto& [numpy, own] : {std::pair("axis", "dim"), {"keepdims", "keepdim"}}) {
      // An overload that needs the keyword, so that no other call is slowed or misreported.
      const auto renamed = [function, own = own](const py::object& input, const py::args& rest,
                                                 const py::object& value,
                                                 const py::kwargs& others) {
        if (others.contains(own)) throw py::type_error(concat(own, " was given twice"));
        others[own] = value;
        return function(input, *rest, **others);
      };
      scopes.function(name, renamed, "input"_a, py::arg(numpy));
      if (py::hasattr(scopes.tensor_class(), name)) scopes.method(name, renamed, py::arg(numpy));
    }
  }
}

/// Gives a function, its method and its in-place method, as far as they exist, another name.
inline void add_synonym(Scopes& scopes, const std::string& synonym, const std::string& name) {
  const py::object tensor = scopes.tensor_class();
  const std::string in_place = name + '_', in_place_synonym = synonym + '_';
  for (const auto& [scope, from, to] : {std::tuple<py::handle, const char*, const char*>(
                                            scopes.functions, name.c_str(), synonym.c_str()),
                                        {tensor, name.c_str(), synonym.c_str()},
                                        {tensor, in_place.c_str(), in_place_synonym.c_str()}}) {
    const py::object found = scope.attr("__dict__").attr("get")(from);
    if (!found.is_none()) scope.attr(to) = found;
  }
}

}  // namespace mezzo::python
