// Lets Python see each call of a bound function, under whatever name or reference it is made.
// mezzo/onnx traces with it. A process that never diverts a function pays nothing.

#include <bit>
#include <unordered_map>

#include "mezzo/python/bindings/bindings.h"

namespace mezzo::python {
namespace {

using FastCall = PyObject* (*)(PyObject*, PyObject* const*, Py_ssize_t, PyObject*);

struct Diverted {
  py::handle function;
  FastCall original;
};

/// By the object that Python passes as a function's `self`. The interpreter's lock guards it.
std::unordered_map<PyObject*, Diverted>& diverted_functions() {
  static auto& functions = *new std::unordered_map<PyObject*, Diverted>;
  return functions;
}

thread_local PyObject* diversion_of_thread = nullptr;

PyObject* call_diverted(PyObject* self, PyObject* const* given, Py_ssize_t count, PyObject* names) {
  const auto [function, original] = diverted_functions().at(self);
  if (diversion_of_thread == nullptr) return original(self, given, count, names);
  std::vector<PyObject*> all{function.ptr()};
  all.insert(all.end(), given, given + count + (names != nullptr ? PyTuple_GET_SIZE(names) : 0));
  return PyObject_Vectorcall(diversion_of_thread, all.data(), count + 1, names);
}

void make_divertible(const py::function& function) {
  PyObject* const object = function.ptr();
  MEZZO_CHECK(PyCFunction_Check(object) != 0 &&
                  PyCFunction_GET_FLAGS(object) == (METH_FASTCALL | METH_KEYWORDS),
              "only a function of pybind11 3.1 or later can be diverted");
  PyCFunction& entry = reinterpret_cast<PyCFunctionObject*>(object)->m_ml->ml_meth;
  const Diverted diverted{function, std::bit_cast<FastCall>(entry)};
  if (!diverted_functions().emplace(PyCFunction_GET_SELF(object), diverted).second) return;
  function.inc_ref();
  entry = std::bit_cast<PyCFunction>(&call_diverted);
}

/// Runs `work`, while this thread's calls of divertible functions become
/// `handler(function, *args, **kwargs)`. With None, they run as they are.
py::object run_diverted(const py::object& handler, const py::function& work) {
  PyObject* const outer =
      std::exchange(diversion_of_thread, handler.is_none() ? nullptr : handler.ptr());
  PyObject* const result = PyObject_CallNoArgs(work.ptr());
  diversion_of_thread = outer;
  if (result == nullptr) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(result);
}

const Binding kDiversionBinding([](Scopes& scopes) {
  scopes.root.def("make_divertible", &make_divertible)
      .def("run_diverted", &run_diverted)
      .def("storage_id", [](const Tensor& x) { return x.storage()->id(); });
});

}  // namespace
}  // namespace mezzo::python
