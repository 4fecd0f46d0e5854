#pragma once

#include <source_location>

#include "mezzo/python/bindings/casters.h"

namespace mezzo::python {

using namespace pybind11::literals;

using OptionalTensor = std::optional<Tensor>;
inline Tensor or_undefined(const OptionalTensor& tensor) { return tensor.value_or(Tensor()); }

/// The places where bindings go.
class Scopes {
 public:
  explicit Scopes(py::module_& extension);

  /// Adds `mezzo.name`.
  template <class Function, class... Extra>
  void function(const char* name, Function body, const Extra&... extra) {
    define(functions, name, body, extra...);
  }
  /// Adds `Tensor.name`. `extra` names the arguments after the first.
  template <class Function, class... Extra>
  void method(const char* name, Function body, const Extra&... extra) {
    define(tensor_class(), name, body, "self"_a, extra...);
  }
  /// Adds `mezzo.name` and `Tensor.name`, for the cost of compiling one.
  template <class Function, class... Extra>
  void function_and_method(const char* name, Function body, const Extra&... extra) {
    function(name, body, "input"_a, extra...);
    method(name, body, extra...);
  }
  /// Adds `mezzo.nn.functional.name`.
  template <class Function, class... Extra>
  void nn_function(const char* name, Function body, const Extra&... extra) {
    define(functional, name, body, extra...);
  }
  /// Adds a property of `Tensor`, which is read-only without a setter.
  void property(const char* name, const py::cpp_function& get, const py::object& set = py::none());

  py::object tensor_class() const { return root.attr("Tensor"); }

  /// `mezzo._C`, for the package's own use, and the parts that it exports as they are.
  py::module_ root, functions, functional, nn, optim, models;

 private:
  template <class Function, class... Extra>
  static void define(const py::object& scope, const char* name, Function body,
                     const Extra&... extra) {
    publish(scope, name,
            py::cpp_function(body, py::name(name), py::scope(scope),
                             py::sibling(overloads(scope, name)), extra...));
  }
  static py::object overloads(const py::object& scope, const char* name);
  static void publish(const py::object& scope, const char* name, const py::cpp_function& function);
};

/// A class must be bound before its subclasses, and before the signatures that mention it.
enum class Stage : uint8_t { kValueTypes, kTensor, kBaseClasses, kRest };

/// Each file defines one of these, which the module runs when it is imported: by stage, and then
/// by the file's name, so that the order of linking does not matter.
struct Binding {
  explicit Binding(void (*bind)(Scopes&), Stage stage = Stage::kRest,
                   std::source_location where = std::source_location::current());
};

/// Reads `f(2, 3)` and `f((2, 3))` alike.
Shape shape_of(const py::args& arguments);

/// Keeps `object` alive for C++ code, which may let go of it without holding the interpreter lock.
std::shared_ptr<py::object> keep_alive(py::object object);

}  // namespace mezzo::python
