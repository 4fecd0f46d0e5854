// What C++ does for Python's modules: it names their calls, and lists their tensors.

#include <deque>
#include <unordered_set>

#include "mezzo/nn/call_scope.h"
#include "mezzo/nn/clip.h"
#include "mezzo/nn/layer.h"
#include "mezzo/python/bindings/attributes.h"

namespace mezzo::python {
namespace {

using nn::Member;

/// Breadth first, since a module mostly calls its own children.
std::optional<std::string> path_in_python(const void* wanted, const void* from) {
  if (wanted == from) return "";
  std::deque<std::pair<py::handle, std::string>> waiting;
  waiting.emplace_back(static_cast<PyObject*>(const_cast<void*>(from)), "");
  std::unordered_set<const void*> seen;
  for (; !waiting.empty(); waiting.pop_front()) {
    const py::handle children = ModuleParts(waiting.front().first).children;
    const auto path_of = [&](py::handle name) {
      return nn::join_path(waiting.front().second, name.cast<std::string>());
    };
    py::handle found;
    each_entry(children, [&](py::handle name, py::handle child) {
      if (!found && child.ptr() == wanted) found = name;
    });
    if (found) return path_of(found);
    each_entry(children, [&](py::handle name, py::handle child) {
      if (seen.insert(child.ptr()).second) waiting.emplace_back(child, path_of(name));
    });
  }
  return std::nullopt;
}

py::object call_in_scope(py::handle module, const std::optional<amp::Policy>& policy,
                         py::handle work, const py::tuple& arguments, const py::dict& keywords) {
  const nn::CallScope scope(module.ptr(), &path_in_python, policy ? &*policy : nullptr);
  PyObject* result = PyObject_Call(work.ptr(), arguments.ptr(), keywords.ptr());
  if (result == nullptr) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(result);
}

/// Shows the tensors of a Python module, as they are at each moment, to C++ code that takes one of
/// its own modules.
class ModuleView : public nn::Module {
 public:
  explicit ModuleView(py::handle module) : module_(module) {}

  bool shares_statistics() const override {
    const py::gil_scoped_acquire lock;
    static const py::handle kShares = interned("_shares_statistics");
    bool found = false;
    each_module([&](const std::string* /*prefix*/, const ModuleParts& parts) {
      found |= entry_of(parts.attributes, kShares).ptr() == Py_True;
    });
    return found;
  }

 private:
  void each_tensor(const std::string& prefix, bool /*recurse*/, const Visit& visit) const override {
    const py::gil_scoped_acquire lock;
    static const py::handle kTransient = interned("_non_persistent_buffers_set");
    const auto visit_module = [&](const std::string* path, const ModuleParts& parts) {
      const py::handle transient = entry_of(parts.attributes, kTransient);
      for (const auto kind : {Member::Kind::kParameter, Member::Kind::kBuffer}) {
        const bool is_buffer = kind == Member::Kind::kBuffer;
        each_entry(
            is_buffer ? parts.buffers : parts.parameters, [&](py::handle name, py::handle x) {
              if (!is_tensor(x)) return;
              const bool persistent =
                  !is_buffer || PySequence_Contains(transient.ptr(), name.ptr()) == 0;
              visit(*path + name.cast<std::string>(), {{}, kind, x.cast<Tensor>(), {}, persistent});
            });
      }
    };
    each_module(visit_module, &prefix);
  }

  using VisitModule = std::function<void(const std::string* prefix, const ModuleParts& parts)>;

  /// Without a `prefix`, it spares the cost of the paths.
  void each_module(const VisitModule& visit, const std::string* prefix = nullptr) const {
    std::vector<PyObject*> above;
    descend(module_.get(), prefix, visit, above);
  }

  static void descend(py::handle module, const std::string* prefix, const VisitModule& visit,
                      std::vector<PyObject*>& above) {
    if (module.is_none() || std::ranges::count(above, module.ptr()) > 0) return;
    const ModuleParts parts(module);
    visit(prefix, parts);
    above.push_back(module.ptr());
    each_entry(parts.children, [&](py::handle name, py::handle child) {
      const std::string path = prefix != nullptr ? *prefix + name.cast<std::string>() + '.' : "";
      descend(child, prefix != nullptr ? &path : nullptr, visit, above);
    });
    above.pop_back();
  }

  WeakObject module_;
};

const Binding kModuleBinding(
    [](Scopes& scopes) {
      py::class_<nn::Module, std::shared_ptr<nn::Module>>(scopes.nn, "Core", "A module of C++.")
          .def("_options", [](const nn::Module& /*self*/) { return py::dict(); });
      py::class_<nn::Layer, nn::Module, std::shared_ptr<nn::Layer>>(scopes.nn, "LayerCore")
          .def("forward", &nn::Layer::forward, "input"_a);
      py::class_<ModuleView, nn::Module, std::shared_ptr<ModuleView>>(
          scopes.nn, "View", "A Python module, as C++ takes it. It does not keep the module alive.")
          .def(py::init<py::handle>());
      scopes.root.def("clip_grad_norm_", &nn::clip_grad_norm_);
      scopes.root.def("clip_grad_value_", &nn::clip_grad_value_);
    },
    Stage::kBaseClasses);
const Binding kLaterBinding([](Scopes& scopes) {
  scopes.root.def("call_in_scope", &call_in_scope);
});

}  // namespace
}  // namespace mezzo::python
