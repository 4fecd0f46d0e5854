// Checks, before each skipped call of a step, that the Python objects which its code reads are as
// they were. mezzo/_capture/survey.py finds those objects.

#include "mezzo/core/recorder.h"
#include "mezzo/python/bindings/bindings.h"

namespace mezzo::python {
namespace {

/// Either may be null. Equal numbers are often different objects.
bool is_same_value(PyObject* a, PyObject* b) {
  if (a == b) return true;
  if (a == nullptr || b == nullptr || Py_TYPE(a) != Py_TYPE(b)) return false;
  if (PyFloat_CheckExact(a)) {
    return std::bit_cast<int64_t>(PyFloat_AS_DOUBLE(a)) ==
           std::bit_cast<int64_t>(PyFloat_AS_DOUBLE(b));
  }
  return (PyLong_CheckExact(a) || PyUnicode_CheckExact(a)) &&
         PyObject_RichCompareBool(a, b, Py_EQ) == 1;
}

/// Null if it has none. An object's `__getattr__` is not asked.
py::object own_attribute(py::handle owner, py::handle name) {
  PyObject* value = PyObject_GenericGetAttr(owner.ptr(), name.ptr());
  if (value == nullptr) PyErr_Clear();
  return py::reinterpret_steal<py::object>(value);
}

py::object attributes_of(py::handle instance) {
  static const py::handle kName = PyUnicode_InternFromString("__dict__");
  // A thread-local object picks this thread's dictionary in its own lookup.
  if (Py_TYPE(instance.ptr())->tp_dictoffset != 0) return own_attribute(instance, kName);
  return py::getattr(instance, kName, py::handle());
}

class Guards {
 public:
  /// All that the guards point at is appended to `held`, which must outlive them.
  explicit Guards(const py::list& held) : held_(held) {}

  /// Guards the keys, and the values of those among `names`, which may be None for all.
  void add_dict(py::handle dict, const py::object& names, py::handle label) {
    const auto [entry, is_new] = dict_positions_.try_emplace(dict.ptr(), dicts_.size());
    if (is_new) dicts_.push_back({hold(dict), hold(label)});
    auto& entries = dicts_[entry->second].entries;
    PyObject *key = nullptr, *value = nullptr;
    size_t i = 0;
    for (Py_ssize_t position = 0; PyDict_Next(dict.ptr(), &position, &key, &value) != 0; ++i) {
      if (is_new) entries.emplace_back(hold(key), nullptr);
      if (i < entries.size() && (names.is_none() || names.contains(py::handle(key))))
        entries[i].second = hold(value);
    }
  }

  void add_class(const py::type& kind) {
    add_dict(reinterpret_cast<PyTypeObject*>(kind.ptr())->tp_dict, py::none(), py::none());
  }

  /// Guards its class, and which dictionary holds its attributes. Returns that, if it has one.
  py::object add_instance(py::handle instance, py::handle label) {
    const py::handle kind = py::type::handle_of(instance);
    if (!PyType_HasFeature(Py_TYPE(instance.ptr()), Py_TPFLAGS_HEAPTYPE) &&
        !attributes_of(instance))
      return py::none();
    const py::object attributes = attributes_of(instance);
    instances_.push_back({hold(instance), hold(kind), hold(attributes), hold(label)});
    return attributes ? attributes : py::none();
  }

  /// Returns its value, or None.
  py::object add_attribute(py::handle owner, const py::str& name, py::handle label) {
    const py::object value = own_attribute(owner, name);
    add(label, [owner = hold(owner), name = hold(name), value = hold(value)] {
      return is_same_value(own_attribute(owner, name).ptr(), value);
    });
    return value ? value : py::none();
  }

  void add_items(py::handle container, py::handle label) {
    std::vector<PyObject*> items;
    for (const py::handle item : container) items.push_back(hold(item));
    add(label, [container = py::handle(hold(container)), items = std::move(items)] {
      if (py::len(container) != items.size()) return false;
      return items.empty() || std::equal(items.begin(), items.end(), container.begin(),
                                         [](PyObject* old, py::handle now) {
                                           return is_same_value(old, now.ptr());
                                         });
    });
  }

  /// Guards all but its values and its gradient.
  void add_tensor(py::handle object, py::handle label) {
    hold(object);
    const auto x = object.cast<Tensor>();
    add(label, [weak = std::weak_ptr(x.handle()), id = x.storage()->id(), dtype = x.dtype(),
                layout = x.layout(), requires_grad = x.requires_grad()] {
      const Tensor now(weak.lock());
      return now.storage()->id() == id && now.dtype() == dtype && now.layout() == layout &&
             now.requires_grad() == requires_grad;
    });
  }

  /// The name of something that has changed, or None.
  py::object first_change() const {
    // A model has thousands of these, all over memory, and the GPU may be idle meanwhile.
    constexpr size_t kAhead = 8;
    for (size_t i = 0; i < dicts_.size(); ++i) {
      if (i + kAhead < dicts_.size()) __builtin_prefetch(dicts_[i + kAhead].dict);
      if (const py::handle change = change_in(dicts_[i])) return py::str(change);
    }
    for (size_t i = 0; i < instances_.size(); ++i) {
      if (i + kAhead < instances_.size()) __builtin_prefetch(instances_[i + kAhead].object);
      if (!instances_[i].holds()) return py::str(py::handle(instances_[i].label));
    }
    for (const auto& [label, holds] : others_) {
      if (!holds()) return py::str(label);
    }
    return py::none();
  }

 private:
  struct Dict {
    PyObject *dict, *label;
    /// A value is null if it is free to change.
    std::vector<std::pair<PyObject*, PyObject*>> entries;
  };

  struct Instance {
    PyObject *object, *kind, *attributes, *label;

    bool holds() const {
      if (py::type::handle_of(object).ptr() != kind) return false;
      // Hooks are kept in these, so they are the most of all, and need no lookup by name.
      if (Py_IS_TYPE(object, &PyODict_Type))
        return *reinterpret_cast<PyObject**>(reinterpret_cast<char*>(object) +
                                             PyODict_Type.tp_dictoffset) == attributes;
      return attributes_of(object).ptr() == attributes;
    }
  };

  static py::handle change_in(const Dict& guard) {
    if (guard.entries.empty() && PyDict_GET_SIZE(guard.dict) == 0) return nullptr;
    PyObject *key = nullptr, *value = nullptr;
    Py_ssize_t position = 0;
    const auto named = [&](PyObject* name) { return guard.label == Py_None ? name : guard.label; };
    for (const auto& [old_key, old_value] : guard.entries) {
      if (PyDict_Next(guard.dict, &position, &key, &value) == 0 || !is_same_value(key, old_key) ||
          (old_value != nullptr && !is_same_value(value, old_value)))
        return named(old_key);
    }
    return PyDict_Next(guard.dict, &position, &key, &value) != 0 ? named(key) : nullptr;
  }

  PyObject* hold(py::handle object) {
    if (object) PyList_Append(held_.ptr(), object.ptr());
    return object.ptr();
  }
  void add(py::handle label, std::function<bool()> holds) {
    others_.emplace_back(hold(label), std::move(holds));
  }

  py::handle held_;
  std::vector<Dict> dicts_;
  std::vector<Instance> instances_;
  std::unordered_map<PyObject*, size_t> dict_positions_;
  std::vector<std::pair<py::handle, std::function<bool()>>> others_;
};

/// Without guards, it never holds.
class GuardedState : public HostState {
 public:
  explicit GuardedState(const py::object& guards)
      : guards_(guards.is_none() ? nullptr : keep_alive(py::weakref(guards))) {}

  bool holds() const override {
    const py::object guards = guards_ ? (*guards_)() : py::none();
    return !guards.is_none() && guards.cast<const Guards&>().first_change().is_none();
  }

 private:
  std::shared_ptr<py::object> guards_;
};

const Binding kGuardsBinding([](Scopes& scopes) {
  py::class_<Guards>(scopes.root, "Guards")
      .def(py::init<const py::list&>())
      .def("add_dict", &Guards::add_dict, "dict"_a, "names"_a, "label"_a = py::none())
      .def("add_class", &Guards::add_class)
      .def("add_instance", &Guards::add_instance)
      .def("add_attribute", &Guards::add_attribute)
      .def("add_items", &Guards::add_items)
      .def("add_tensor", &Guards::add_tensor)
      .def("first_change", &Guards::first_change);
  scopes.root.def("require_guards", [](const py::object& guards) {
    Recorder* recorder = Recorder::current();
    recorder->watch<GuardedState>(recorder, guards);
  });
});

}  // namespace
}  // namespace mezzo::python
