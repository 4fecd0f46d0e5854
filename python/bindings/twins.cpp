// Every part of a C++ module has a Python twin, which owns its members and takes its calls. Before
// Python runs C++ code, the members are copied across. mezzo/nn/_native.py is the other half.

#include "mezzo/nn/layer.h"
#include "mezzo/nn/module_list.h"
#include "mezzo/python/bindings/attributes.h"
#include "mezzo/python/bindings/callbacks.h"
#include "mezzo/python/bindings/layer_twins.h"

namespace mezzo::python {
namespace {

using nn::Member;
using SharedModule = std::shared_ptr<nn::Module>;

py::handle python_half(const std::string& name) {
  static py::handle half;
  if (!half) half = py::module_::import("mezzo.nn._native").release();
  return entry_of(PyModule_GetDict(half.ptr()), interned(name));
}

/// As the most specific class that Python knows.
py::object core_object(const SharedModule& module) {
  const auto layer = std::dynamic_pointer_cast<nn::Layer>(module);
  return layer ? py::cast(layer) : py::cast(module);
}

py::handle core_among(const ModuleParts& parts) {
  static const py::handle kCore = interned("_cpp_module");
  return entry_of(parts.attributes, kCore);
}

py::tuple described(const Member& member) {
  const auto kind = std::array{"parameter", "buffer", "module"}[static_cast<size_t>(member.kind)];
  return py::make_tuple(member.name, kind,
                        member.child ? core_object(member.child) : py::cast(member.tensor),
                        member.persistent);
}

class Twin : public nn::Delegate {
 public:
  explicit Twin(nn::Module& module)
      : module_(module), is_layer_(dynamic_cast<nn::Layer*>(&module) != nullptr) {
    const std::optional<LayerTwin> layer = layer_twin_of(module);
    is_native_ = !layer;
    class_name_ = interned(layer ? layer->name : module.name());
    if (dynamic_cast<nn::ModuleList*>(&module) != nullptr && !module.members().empty())
      first_entries_ = module.members();
  }

  static Twin& of(nn::Module& module) {
    if (module.delegate() == nullptr) module.set_delegate(std::make_unique<Twin>(module));
    return static_cast<Twin&>(*module.delegate());
  }

  py::handle class_name() const { return class_name_; }

  /// Finds the tensors of a new module that its code holds handles to, in place of references to
  /// their slots. Python has seen them unless the module `is_copy`.
  static void find_kept_tensors(nn::Module& root, bool is_copy) {
    std::map<const TensorImpl*, std::set<const Member*>> slots;
    root.apply([&](nn::Module& module) {
      for (const Member& member : module.members()) {
        if (member.tensor.defined()) slots[&member.tensor.impl()].insert(&member);
      }
    });
    std::erase_if(slots, [](const auto& entry) {
      return (*entry.second.begin())->tensor.handle().use_count() == std::ssize(entry.second);
    });
    root.apply([&](nn::Module& module) {
      of(module).is_copy_ = is_copy;
      for (const Member& member : module.members()) {
        if (member.tensor.defined() && slots.contains(&member.tensor.impl()))
          of(module).kept_[member.name] = member.tensor;
      }
    });
  }

  /// Copies the members and modes of `object` and all below it. A null one empties the module.
  void follow(py::handle object) { follow(object, ModuleParts(object)); }

  Tensors call(const nn::Call& call, const Tensors& inputs) override {
    const py::gil_scoped_acquire lock;
    if (!name_) return call.forward(module_, inputs);
    const py::object object = stand_in_.get();
    if (object.is_none())
      throw py::attribute_error(
          concat("C++ code calls the submodule '", name(), "', which is gone"));
    if (is_layer_ && call.is_all_tensors && inputs.size() == 1 && call.output_count == 1) {
      const py::object result = object(inputs[0]);
      if (is_tensor(result)) return {result.cast<Tensor>()};
      throw py::type_error(concat("C++ code expects a Tensor from the submodule '", name(),
                                  "', not ", Py_TYPE(result.ptr())->tp_name));
    }
    const py::cpp_function run([&](py::handle core, py::handle given) -> std::optional<Tensors> {
      nn::Module& target = core.is_none() ? module_ : core.cast<nn::Module&>();
      if (!call.accepts(&target)) return std::nullopt;
      return call.forward(target, tensors_from(given));
    });
    return tensors_from(python_half("call_from_cpp")(object, class_name_, inputs, run,
                                                     call.output_count, call.is_all_tensors));
  }

  bool is_plain() const override {
    const py::gil_scoped_acquire lock;
    return python_half("is_plain")(stand_in_.get(), class_name_).cast<bool>();
  }

  void follow_member(const Member& member) override {
    const py::gil_scoped_acquire lock;
    if (const py::object owner = owner_.get(); !owner.is_none())
      python_half("adopt_member")(owner, *described(member));
  }

  void follow_training(bool training) override {
    const py::gil_scoped_acquire lock;
    if (const py::object owner = owner_.get(); !owner.is_none()) owner.attr("training") = training;
  }

 private:
  std::string name() const { return name_.cast<std::string>(); }

  void follow(py::handle object, const ModuleParts& parts) {
    static const py::handle kTraining = interned("training");
    owner_.point_at(object);
    if (const py::handle training = entry_of(parts.attributes, kTraining))
      training_of(module_) = PyObject_IsTrue(training.ptr()) == 1;
    if (!first_entries_.empty() && parts.children) follow_order(parts.children);
    std::list<Member>& members = members_of(module_);
    if (keys_.size() != members.size()) {
      keys_.clear();
      for (const Member& member : members) keys_.push_back(interned(member.name));
    }
    auto key = keys_.begin();
    for (Member& member : members) {
      const py::handle name = *key++;
      py::handle found = entry_of(member.child ? parts.children : parts.parameters, name);
      if (!found) found = entry_of(parts.buffers, name);
      // A weight may be a plain attribute or a property, as it is under weight_norm.
      const py::object value = found || !object ? py::reinterpret_borrow<py::object>(found)
                                                : py::getattr(object, name, py::none());
      if (member.child) {
        of(*member.child).place(name, value);
      } else {
        member.tensor = value && is_tensor(value) ? value.cast<Tensor>() : Tensor();
        if (!kept_.empty() && member.tensor.defined()) follow_kept(member);
      }
    }
  }

  /// `object` is what the parent's twin now has under this module's name.
  void place(py::handle name, py::handle object) {
    name_ = name;
    stand_in_.point_at(object);
    const ModuleParts parts(object);
    // Any other object may wrap this module's own twin, which brings it up to date when it runs.
    if (!is_native_ || !object || core_among(parts)) follow(object, parts);
  }

  /// Gives a list an entry for each of `children`: its own C++ module, or else a spare one.
  void follow_order(py::handle children) {
    const auto accepts = first_entries_.front().accepts;
    std::list<Member> entries;
    each_entry(children, [&](py::handle name, py::handle child) {
      const py::handle core = core_among(ModuleParts(child));
      SharedModule own = core ? core.cast<SharedModule>() : nullptr;
      entries.push_back({name.cast<std::string>(),
                         Member::Kind::kChild,
                         {},
                         accepts(own.get()) ? own : nullptr,
                         true,
                         accepts});
    });
    auto spare = first_entries_.begin();
    for (Member& entry : entries) {
      if (entry.child) continue;
      spare = std::find_if(spare, first_entries_.end(), [&](const Member& candidate) {
        return std::ranges::count(entries, candidate.child, &Member::child) == 0;
      });
      MEZZO_CHECK(spare != first_entries_.end(), "a list that C++ code walks can grow only by ",
                  "modules of its own type, but entry ", entry.name, " is of another");
      entry.child = spare->child;
    }
    if (std::ranges::equal(entries, module_.members(), [](const Member& a, const Member& b) {
          return a.child == b.child && a.name == b.name;
        }))
      return;
    members_of(module_) = std::move(entries);
    keys_.clear();
  }

  /// Makes a handle that C++ code keeps a view of the member, through which gradients reach it.
  void follow_kept(const Member& member) {
    const auto kept = kept_.find(member.name);
    if (kept == kept_.end() || kept->second.is(member.tensor)) return;
    MEZZO_CHECK(
        is_copy_ || member.kind == Member::Kind::kBuffer, "the parameter '", member.name,
        "' cannot be replaced, since C++ code keeps a handle to it; let that code keep the ",
        "reference that register_parameter returns");
    const Tensor view = member.tensor.view(member.tensor.shape());
    if (kept->second.storage() != view.storage()) kept->second.set_data(view);
    kept->second.impl().history = view.impl().history;
    kept->second.impl().is_parameter = false;
  }

  nn::Module& module_;
  bool is_layer_, is_native_ = false, is_copy_ = false;
  py::handle class_name_;
  /// In the parent. Null for the outermost module.
  py::handle name_;
  /// What a call goes to, and whose members were copied last. They differ around a wrapper.
  WeakObject stand_in_, owner_;
  /// The members' names.
  std::vector<py::handle> keys_;
  /// Of a ModuleList, as C++ made it.
  std::list<Member> first_entries_;
  std::map<std::string, Tensor> kept_;
};

const Binding kTwinsBinding([](Scopes& scopes) {
  scopes.nn.def("find_kept_tensors", &Twin::find_kept_tensors);
  scopes.nn.def("follow_twin", [](nn::Module& core, const py::object& twin) {
    Twin::of(core).follow(twin.is_none() ? py::handle() : py::handle(twin));
  });
  scopes.nn.def("describe", [](nn::Module& core) {
    const std::optional<LayerTwin> layer = layer_twin_of(core);
    return std::tuple(Twin::of(core).class_name().cast<std::string>(),
                      layer ? std::optional(layer->arguments) : std::nullopt, core.is_training());
  });
  scopes.nn.def("members_of", [](const nn::Module& core) {
    py::list members;
    for (const Member& member : core.members()) members.append(described(member));
    return members;
  });
});

}  // namespace
}  // namespace mezzo::python
