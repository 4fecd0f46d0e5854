#include "mezzo/nn/call_scope.h"
#include "mezzo/nn/clip.h"
#include "mezzo/nn/layer.h"
#include "mezzo/python/bindings/callbacks.h"

namespace mezzo::python {
namespace {

using nn::Member;
using nn::Module;

constexpr std::array<std::string_view, 3> kKindNames = {"parameter", "buffer", "module"};

std::string_view kind_of(const Member& member) {
  return kKindNames[static_cast<size_t>(member.kind)];
}

/// What mezzo/nn/module.py builds attribute access from.
void bind_members(py::class_<Module, std::shared_ptr<Module>>& bound) {
  bound.def("_is_constructed", [](const py::object& self) { return is_constructed(self); })
      .def("_kind_of",
           [](const Module& self, const std::string& name) {
             const Member* member = self.find(name);
             return member != nullptr ? std::optional(kind_of(*member)) : std::nullopt;
           })
      .def("_member",
           [](const Module& self, const std::string& name) {
             const Member* member = self.find(name);
             if (member == nullptr) throw py::key_error(name);
             return member->child ? py::cast(member->child) : py::cast(member->tensor);
           })
      .def("_names",
           [](const Module& self, std::string_view kind) {
             std::vector<std::string> names;
             for (const Member& member : self.members()) {
               if (kind_of(member) == kind) names.push_back(member.name);
             }
             return names;
           })
      .def("_is_persistent",
           [](const Module& self, const std::string& name) {
             const Member* member = self.find(name);
             return member == nullptr || member->persistent;
           })
      .def("_set_tensor",
           [](Module& self, const std::string& name, const OptionalTensor& tensor,
              bool is_parameter, bool persistent) {
             self.set({name, is_parameter ? Member::Kind::kParameter : Member::Kind::kBuffer,
                       or_undefined(tensor), nullptr, persistent});
           })
      .def("_set_child",
           [](Module& self, const std::string& name,
              const std::optional<std::shared_ptr<Module>>& child) {
             self.set({name, Member::Kind::kChild, {}, child.value_or(nullptr)});
           })
      .def("_is_called_by_cpp",
           [](const Module& self, const std::string& name) {
             const Member* member = self.find(name);
             return member != nullptr && member->pinned;
           })
      .def("_remove", &Module::remove)
      .def("_options", [](const Module& /*self*/) { return py::dict(); });
}

/// Sends calls from C++ to the Python object's `_call_from_cpp`, for as long as that object lives.
void delegate_to_python(const py::object& self, bool enabled) {
  auto& module = self.cast<Module&>();
  if (!enabled) return module.set_delegate(nullptr);
  module.set_delegate([owner = keep_alive(py::weakref(self))](const Tensors& inputs,
                                                              const Module::Forward& forward) {
    const py::gil_scoped_acquire lock;
    const py::object found = (*owner)();
    if (found.is_none()) return forward(inputs);
    const py::cpp_function inner(
        [&forward](const py::object& given) { return forward(tensors_from(given)); });
    return tensors_from(found.attr("_call_from_cpp")(inputs, inner));
  });
}

/// `work` gets a function that admits an input.
py::object call_in_scope(const Module& module, const std::optional<amp::Policy>& policy,
                         const py::function& work) {
  const nn::CallScope scope(module, policy ? &*policy : nullptr);
  return work(
      policy ? py::object(py::cpp_function([&scope](const Tensor& x) { return scope.admit(x); }))
             : py::none());
}

const Binding kModuleBinding(
    [](Scopes& scopes) {
      py::class_<Module, std::shared_ptr<Module>> bound(
          scopes.nn, "Module", py::dynamic_attr(),
          "The base class of all models and layers, in C++ and Python.");
      bind_members(bound);
      bound.def(py::init<>())
          .def_property("training", &Module::is_training, &Module::set_training)
          .def("zero_grad", &Module::zero_grad, "set_to_none"_a = true)
          .def("_delegate_to_python", &delegate_to_python)
          .def("_named_parameters", &Module::named_parameters)
          .def("_named_buffers", &Module::named_buffers)
          .def("_state_dict", &Module::state_dict)
          .def("_load_state_dict",
               [](Module& self, const nn::Named<Tensor>& state, bool strict) {
                 const nn::LoadReport report = self.load_state_dict(state, strict);
                 return std::pair(report.missing_keys, report.unexpected_keys);
               })
          .def("_to", [](Module& self, std::optional<Device> device, std::optional<DType> dtype) {
            if (dtype) self.to(*dtype);
            if (device) self.to(*device);
          });
      py::class_<nn::Layer, Module, std::shared_ptr<nn::Layer>>(scopes.nn, "_Layer")
          .def("forward", &nn::Layer::forward, "input"_a);
      scopes.root.def("clip_grad_norm_", &nn::clip_grad_norm_);
      scopes.root.def("clip_grad_value_", &nn::clip_grad_value_);
    },
    Stage::kBaseClasses);
const Binding kLaterBinding([](Scopes& scopes) {
  scopes.root.def("call_in_scope", &call_in_scope);
});

}  // namespace
}  // namespace mezzo::python
