#include <map>

#include "mezzo/python/bindings/diversion.h"

namespace mezzo::python {
namespace {

using Bindings = std::multimap<std::pair<Stage, std::string_view>, void (*)(Scopes&)>;

Bindings& all_bindings() {
  static Bindings bindings;
  return bindings;
}

void bind_errors(py::module_& root) {
  // Later registrations are tried first. The rest become RuntimeError.
  py::register_local_exception_translator([](std::exception_ptr thrown) {
    try {
      std::rethrow_exception(std::move(thrown));
    } catch (const IndexError& error) {
      py::set_error(PyExc_IndexError, error.what());
    } catch (const ValueError& error) {
      py::set_error(PyExc_ValueError, error.what());
    }
  });
  py::register_local_exception<OutOfMemoryError>(root, "OutOfMemoryError", PyExc_RuntimeError);
  set_warning_handler([](const std::string& message) {
    const py::gil_scoped_acquire lock;
    py::module_::import("mezzo._support").attr("warn")(message);
  });
}

}  // namespace

Binding::Binding(void (*bind)(Scopes&), Stage stage, std::source_location where) {
  all_bindings().emplace(std::pair(stage, where.file_name()), bind);
}

Scopes::Scopes(py::module_& extension)
    : root(extension),
      functions(root.def_submodule("functions")),
      functional(root.def_submodule("functional")),
      nn(root.def_submodule("nn")),
      optim(root.def_submodule("optim")),
      models(root.def_submodule("models")) {}

py::object Scopes::overloads(const py::object& scope, const char* name) {
  return scope.attr("__dict__").attr("get")(name);
}

void Scopes::publish(const py::object& scope, const char* name, const py::cpp_function& function) {
  if (py::isinstance<py::module_>(scope)) {
    scope.attr(name) = function;
  } else {
    scope.attr(name) = py::reinterpret_steal<py::object>(PyInstanceMethod_New(function.ptr()));
  }
}

void Scopes::property(const char* name, const py::cpp_function& get, const py::object& set) {
  tensor_class().attr(name) = py::module_::import("builtins").attr("property")(get, set);
}

Shape shape_of(const py::args& arguments) {
  Shape shape;
  if (load_shape(arguments.size() == 1 ? py::handle(arguments[0]) : py::handle(arguments), shape))
    return shape;
  throw py::type_error(
      concat("sizes must be integers, but are ", std::string(py::repr(arguments))));
}

std::shared_ptr<py::object> keep_alive(py::object object) {
  return {new py::object(std::move(object)), [](py::object* held) {
            if (Py_IsInitialized() == 0) return;
            const py::gil_scoped_acquire lock;
            delete held;
          }};
}

}  // namespace mezzo::python

PYBIND11_MODULE(_C, extension) {
  using namespace mezzo::python;
  bind_errors(extension);
  Scopes scopes(extension);
  for (const auto& [order, bind] : all_bindings()) bind(scopes);
  make_divertible(extension);
}
