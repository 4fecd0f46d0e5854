#include "mezzo/python/bindings/module_class.h"

namespace mezzo::python {
namespace {

/// pybind11 writes a type that differs between arguments and results as @argument@result@.
std::string argument_type(const std::string& descriptor) {
  const auto type = py::module_::import("re")
                        .attr("sub")("@([^@]*)@[^@]*@", R"(\1)", descriptor)
                        .cast<std::string>();
  return type.find_first_of("%@") == std::string::npos ? type : "typing.Any";
}

}  // namespace

void Constructor::set(void* options, const std::string& name, py::handle value) const {
  for (const Field& field : fields_) {
    if (field.name != name) continue;
    try {
      field.set(options, value);
      return;
    } catch (const py::cast_error&) {
      throw py::type_error(concat(name_, ": ", name, " cannot be ", std::string(py::repr(value))));
    }
  }
  throw py::type_error(concat(name_, ": the argument '", name, "' is not supported"));
}

void Constructor::parse(void* options, const py::args& arguments,
                        const py::kwargs& keywords) const {
  if (arguments.size() > fields_.size()) {
    throw py::type_error(
        concat(name_, ": takes at most ", fields_.size(), " positional arguments"));
  }
  for (size_t i = 0; i < fields_.size(); ++i) {
    const char* name = fields_[i].name;
    const bool by_position = i < arguments.size(), by_name = keywords.contains(name);
    if (by_position && by_name) throw py::type_error(concat(name_, ": got two values for ", name));
    if (by_position) set(options, name, arguments[i]);
    if (!by_position && !by_name && fields_[i].required)
      throw py::type_error(concat(name_, ": the argument ", name, " is missing"));
  }
  for (const auto& [keyword, value] : keywords) set(options, keyword.cast<std::string>(), value);
}

py::dict Constructor::values(const void* options) const {
  py::dict values;
  for (const Field& field : fields_) values[field.name] = field.get(options);
  return values;
}

py::list Constructor::signature(const void* defaults) const {
  py::list arguments;
  for (const Field& field : fields_) {
    arguments.append(
        py::make_tuple(field.name, argument_type(field.type), field.required, field.get(defaults)));
  }
  return arguments;
}

}  // namespace mezzo::python
