#pragma once

#include "mezzo/python/bindings/module_class.h"

/// Constructor arguments that are not simply a field of an options struct.
namespace mezzo::python {

/// Raises unless an argument that Mezzo lacks has been left at PyTorch's default.
inline void check_default(const char* name, py::handle value, py::handle only) {
  MEZZO_CHECK_AS(ValueError, value.equal(only), name, '=', std::string(py::repr(value)),
                 " is not supported");
}

/// Holds the place of such an argument in PyTorch's order.
template <class T = std::nullptr_t>
Field unsupported(const char* name, T only = {}) {
  return {name, false, "typing.Any", [only](const void* /*options*/) { return py::cast(only); },
          [=](void* /*options*/, py::handle value) { check_default(name, value, py::cast(only)); }};
}

/// An optional tensor, which the module takes out of its options.
template <class Options>
Field tensor_field(const char* name, Tensor Options::* member) {
  return {name, false, "mezzo._C.Tensor | None",
          [](const void* /*options*/) -> py::object { return py::none(); },
          [member](void* options, py::handle value) {
            static_cast<Options*>(options)->*member = or_undefined(value.cast<OptionalTensor>());
          }};
}

/// Keeps arguments of these two kinds out of a class's attributes and its printed form.
inline void hide_options(const py::object& bound, std::vector<const char*> names) {
  bound.attr("_options") = py::cpp_function(
      [all = py::object(bound.attr("_options")), names = std::move(names)](const py::object& self) {
        py::dict values = all(self);
        for (const char* name : names) values.attr("pop")(name, py::none());
        return values;
      },
      py::name("_options"), py::is_method(bound));
}

}  // namespace mezzo::python
