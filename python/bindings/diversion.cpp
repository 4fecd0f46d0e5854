// Lets Python take a call of a bound function, under whatever name or reference it is made. That is
// how mezzo.onnx traces ops, and how mezzo.compat gives them to subclasses and the meta device.

#include "mezzo/python/bindings/diversion.h"

#include <unordered_map>

#include "mezzo/core/recorder.h"

static_assert(PYBIND11_VERSION_HEX >= 0x03010000,
              "earlier functions take their arguments otherwise");

namespace mezzo::python {
namespace {

using FastCall = PyObject* (*)(PyObject*, PyObject* const*, Py_ssize_t, PyObject*);

struct Diverted {
  py::handle function;
  bool is_traced = false, can_be_overridden = false;
};

/// The interpreter's lock guards it.
struct Diversions {
  /// By the object that Python passes as a function's `self`.
  std::unordered_map<PyObject*, Diverted> functions;
  PyTypeObject* overriding_type = nullptr;
  PyObject* override_handler = nullptr;
};

Diversions& diversions() {
  static auto& all = *new Diversions;
  return all;
}

/// The one entry point that pybind11 gives all functions.
FastCall bound_call = nullptr;
thread_local PyObject* op_tracer = nullptr;
thread_local bool overrides_are_on = true;

bool is_overriding(PyObject* x) { return PyObject_TypeCheck(x, diversions().overriding_type) != 0; }

bool asks_for_override(PyObject* x) {
  if (PyUnicode_CheckExact(x) != 0) return PyUnicode_CompareWithASCIIString(x, "meta") == 0;
  if (PyList_CheckExact(x) == 0 && PyTuple_CheckExact(x) == 0) return is_overriding(x);
  return std::ranges::any_of(std::span(PySequence_Fast_ITEMS(x), PySequence_Fast_GET_SIZE(x)),
                             is_overriding);
}

PyObject* call_diverted(PyObject* self, PyObject* const* given, Py_ssize_t count, PyObject* names) {
  if (op_tracer == nullptr && diversions().override_handler == nullptr)
    return bound_call(self, given, count, names);
  const Diverted& diverted = diversions().functions.find(self)->second;
  const std::span arguments(given, count + (names != nullptr ? PyTuple_GET_SIZE(names) : 0));
  PyObject* handler = diverted.is_traced ? op_tracer : nullptr;
  if (handler == nullptr && diverted.can_be_overridden && overrides_are_on &&
      std::ranges::any_of(arguments, asks_for_override))
    handler = diversions().override_handler;
  if (handler == nullptr) return bound_call(self, given, count, names);
  std::vector<PyObject*> all{diverted.function.ptr()};
  all.insert(all.end(), arguments.begin(), arguments.end());
  return PyObject_Vectorcall(handler, all.data(), count + 1, names);
}

Diverted& diverted_for(py::handle function) {
  return diversions().functions.at(py::object(function.attr("__self__")).ptr());
}

/// Runs `work`, while this thread's calls of traceable functions become
/// `tracer(function, *args, **kwargs)`. With None, they run as they are.
py::object run_traced(const py::object& tracer, const py::function& work) {
  PyObject* const outer = std::exchange(op_tracer, tracer.is_none() ? nullptr : tracer.ptr());
  PyObject* const result = PyObject_CallNoArgs(work.ptr());
  op_tracer = outer;
  if (result == nullptr) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(result);
}

/// From now on, `handler(function, *args, **kwargs)` takes the calls of `functions` that are given
/// the word "meta", or an instance of `type`, alone or in a list.
void let_override(const py::list& functions, const py::type& type, const py::function& handler) {
  diversions().overriding_type = reinterpret_cast<PyTypeObject*>(type.inc_ref().ptr());
  diversions().override_handler = handler.inc_ref().ptr();
  for (const py::handle function : functions) diverted_for(function).can_be_overridden = true;
}

/// Drops every primitive, so that new tensors get their shapes but no memory.
class DryRun : public Recorder {
  bool take(Primitive& /*primitive*/, Device /*device*/, const Hazards& /*hazards*/) override {
    return true;
  }
  void forbid_skipping(std::string_view reason) override {
    MEZZO_CHECK(reason.find("on the host") == std::string_view::npos,
                "this needs a tensor's values, but one on the meta device has none");
  }
};

const Binding kDiversionBinding([](Scopes& scopes) {
  scopes.root
      .def("make_traceable", [](py::handle function) { diverted_for(function).is_traced = true; })
      .def("divertible_functions",
           [] {
             py::list all;
             for (const auto& [self, diverted] : diversions().functions)
               all.append(diverted.function);
             return all;
           })
      .def("run_traced", &run_traced)
      .def("storage_id", [](const Tensor& x) { return x.storage()->id(); })
      .def("let_override", &let_override)
      .def("switch_overrides", [](bool on) { return std::exchange(overrides_are_on, on); })
      .def("overrides_are_on", [] { return overrides_are_on; })
      .def("run_dry", [](const py::function& work) {
        DryRun dry;
        const Recorder::Scope scope(&dry);
        return work();
      });
});

/// Python keeps every kind of entry point under one type.
PyCFunction as_entry(FastCall call) {
  return reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(call));
}

/// `x` is an entry of a module or a class.
void divert(py::handle x) {
  if (PyInstanceMethod_Check(x.ptr()) != 0) x = PyInstanceMethod_GET_FUNCTION(x.ptr());
  if (PyCFunction_Check(x.ptr()) == 0) return;
  PyCFunction& entry = reinterpret_cast<PyCFunctionObject*>(x.ptr())->m_ml->ml_meth;
  if (entry != as_entry(bound_call)) return;
  diversions().functions.emplace(PyCFunction_GET_SELF(x.ptr()), Diverted{x.inc_ref()});
  entry = as_entry(&call_diverted);
}

}  // namespace

void make_divertible(py::handle scope) {
  const PyCFunction entry = PyCFunction_GET_FUNCTION(py::cpp_function([] {}).ptr());
  bound_call = reinterpret_cast<FastCall>(reinterpret_cast<void (*)()>(entry));
  for (const py::handle x : scope.attr("__dict__").attr("values")()) {
    if (PyObject_TypeCheck(x.ptr(), &PyProperty_Type) != 0) {
      divert(py::object(x.attr("fget")));
      divert(py::object(x.attr("fset")));
    } else if (py::isinstance<py::module_>(scope) &&
               (PyModule_Check(x.ptr()) != 0 || PyType_Check(x.ptr()) != 0)) {
      make_divertible(x);
    } else {
      divert(x);
    }
  }
}

}  // namespace mezzo::python
