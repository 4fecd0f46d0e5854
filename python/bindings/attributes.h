#pragma once

#include <unordered_map>

#include "mezzo/python/bindings/bindings.h"

// Reading the dictionaries of Python's modules and optimizers, in code that runs at every step.

namespace mezzo::python {

/// A string for dictionary keys, which lives as long as the interpreter.
inline py::handle interned(const std::string& name) {
  static auto* const known = new std::unordered_map<std::string, py::handle>();
  py::handle& found = (*known)[name];
  if (!found) found = PyUnicode_InternFromString(name.c_str());
  return found;
}

/// Null if the key is absent, or if `dictionary` is no dictionary.
inline py::handle entry_of(py::handle dictionary, py::handle key) {
  if (!dictionary || PyDict_Check(dictionary.ptr()) == 0) return {};
  PyObject* found = PyDict_GetItemWithError(dictionary.ptr(), key.ptr());
  if (found == nullptr && PyErr_Occurred() != nullptr) throw py::error_already_set();
  return found;
}

/// What a Python module holds. Each part is null for an object of another kind.
struct ModuleParts {
  explicit ModuleParts(py::handle module) {
    static const py::handle kDict = interned("__dict__"), kParameters = interned("_parameters"),
                            kBuffers = interned("_buffers"), kModules = interned("_modules");
    if (!module) return;
    attributes = py::getattr(module, kDict, py::none());
    parameters = entry_of(attributes, kParameters);
    buffers = entry_of(attributes, kBuffers);
    children = entry_of(attributes, kModules);
  }

  py::object attributes;
  py::handle parameters, buffers, children;
};

/// Calls `visit` with each key and value, in the order that a subclass of dict gives them too.
template <class Visit>
void each_entry(py::handle dictionary, const Visit& visit) {
  if (!dictionary) return;
  const py::dict plain = PyDict_CheckExact(dictionary.ptr()) != 0
                             ? py::reinterpret_borrow<py::dict>(dictionary)
                             : py::dict(dictionary.attr("items")());
  for (const auto& [key, value] : plain) visit(key, value);
}

/// Refers to a Python object without keeping it alive, since Python cannot collect a cycle that
/// passes through C++.
class WeakObject {
 public:
  WeakObject() = default;
  explicit WeakObject(py::handle object) { point_at(object); }

  void point_at(py::handle object) {
    if (!object || object.is_none()) {
      reference_ = nullptr;
    } else if (!get().is(object)) {
      reference_ = keep_alive(py::weakref(object));
    }
  }
  /// None once the object has gone.
  py::object get() const {
    if (!reference_) return py::none();
    return py::reinterpret_steal<py::object>(PyObject_CallNoArgs(reference_->ptr()));
  }

 private:
  std::shared_ptr<py::object> reference_;
};

}  // namespace mezzo::python
