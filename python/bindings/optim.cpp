#include "mezzo/core/copy.h"
#include "mezzo/core/recorder.h"
#include "mezzo/optim/adadelta.h"
#include "mezzo/optim/adafactor.h"
#include "mezzo/optim/adagrad.h"
#include "mezzo/optim/adam.h"
#include "mezzo/optim/adamax.h"
#include "mezzo/optim/lamb.h"
#include "mezzo/optim/muon.h"
#include "mezzo/optim/nadam.h"
#include "mezzo/optim/radam.h"
#include "mezzo/optim/rmsprop.h"
#include "mezzo/optim/sgd.h"
#include "mezzo/parallel/sharding.h"
#include "mezzo/python/bindings/attributes.h"

namespace mezzo::python {
namespace {

using optim::Optimizer;
using optim::OptionValue;

double number_from(const std::string& name, py::handle value) {
  const double number = PyFloat_AsDouble(value.ptr());
  if (number != -1 || PyErr_Occurred() == nullptr) return number;
  PyErr_Clear();
  throw py::type_error(
      concat("the optimizer's ", name, " must be a number, not ", std::string(py::repr(value))));
}

/// Of the same kind as `model`.
OptionValue option_from(const std::string& name, py::handle value, const OptionValue& model) {
  const auto like = [&]<class T>(const T& /*kind*/) -> OptionValue {
    if constexpr (std::is_same_v<T, bool>) {
      return PyObject_IsTrue(value.ptr()) == 1;
    } else if constexpr (std::is_same_v<T, double>) {
      return number_from(name, value);
    } else if constexpr (std::is_same_v<T, std::string>) {
      return value.is_none() ? std::string() : std::string(py::str(value));
    } else {
      T result{};
      const py::tuple items(py::reinterpret_borrow<py::object>(value));
      MEZZO_CHECK_AS(ValueError, items.size() == result.size(), "the optimizer's ", name,
                     " must be ", result.size(), " numbers");
      for (size_t i = 0; i < result.size(); ++i)
        result[i] = items[i].is_none() ? optim::Options::kUnset : number_from(name, items[i]);
      return result;
    }
  };
  return std::visit(like, model);
}

/// The step of an optimizer of `mezzo.optim`. That owns its groups and its state, as ordinary lists
/// and dictionaries, which each step reads again.
class UpdateKernel : public std::enable_shared_from_this<UpdateKernel> {
 public:
  UpdateKernel(std::unique_ptr<Optimizer> optimizer, py::handle owner)
      : optimizer_(std::move(optimizer)), owner_(owner) {
    for (const auto& [name, value] : optimizer_->defaults().values())
      option_keys_.push_back(interned(name));
  }

  bool owns(const Tensor& parameter) const { return optimizer_->owns(parameter); }
  void shard(std::shared_ptr<parallel::ProcessGroup> ranks) {
    parallel::shard_state(*optimizer_, std::move(ranks));
    is_stale_ = true;
  }

  /// Returns false if more has changed than the values of options.
  bool follow() {
    static const py::handle kGroups = interned("param_groups"), kState = interned("state"),
                            kParams = interned("params");
    const py::object owner = owner_.get();
    if (owner.is_none()) return false;
    const py::list groups = owner.attr(kGroups);
    const py::dict states = owner.attr(kState);
    std::vector<py::list> lists;
    for (const py::handle group : groups) lists.emplace_back(group[kParams]);
    bool same = follow_parameters(lists);
    for (size_t i = 0; i < lists.size(); ++i) {
      same &= follow_options(i, groups[i]);
      same &= follow_states(groups_[i], lists[i], states);
    }
    return same;
  }

  void step(const OptionalTensor& overflow) {
    follow();
    if (Recorder* recorder = Recorder::current()) recorder->watch<Follower>(this, weak_from_this());
    optimizer_->step_unless(or_undefined(overflow));
    publish_states();
  }

 private:
  /// Lets a replay, which runs no Python, follow the groups too.
  class Follower : public HostState {
   public:
    explicit Follower(std::weak_ptr<UpdateKernel> kernel) : kernel_(std::move(kernel)) {}
    bool holds() const override {
      const py::gil_scoped_acquire lock;
      const auto kernel = kernel_.lock();
      return kernel && kernel->follow();
    }

   private:
    std::weak_ptr<UpdateKernel> kernel_;
  };

  /// One tensor of one parameter's state.
  struct Slot {
    size_t position;
    py::handle key;
    Tensor* own;
    /// What Python has.
    Tensor shown;
  };
  struct Group {
    /// As Python lists them, which may be twice.
    Tensors parameters;
    std::vector<std::string> state_names;
    std::vector<Slot> slots;
  };

  bool follow_parameters(const std::vector<py::list>& lists) {
    const auto is_listed = [](const Group& group, const py::list& list) {
      if (list.size() != group.parameters.size()) return false;
      auto known = group.parameters.begin();
      for (const py::handle x : list) {
        if (!is_tensor(x) || !x.cast<Tensor>().is(*known++)) return false;
      }
      return true;
    };
    if (!is_stale_ && std::ranges::equal(groups_, lists, is_listed)) return true;
    is_stale_ = true;
    groups_.clear();
    optimizer_->clear_groups();
    for (const py::list& list : lists) {
      Tensors& parameters = groups_.emplace_back().parameters;
      for (const py::handle x : list) {
        if (!is_tensor(x))
          throw py::type_error(
              concat("an optimizer updates tensors, not ", Py_TYPE(x.ptr())->tp_name));
        parameters.push_back(x.cast<Tensor>());
      }
      optimizer_->add_param_group({parameters});
    }
    is_stale_ = false;
    return false;
  }

  /// A rate that is a tensor beside the parameters is never read by the host.
  static Tensor device_rate(py::handle value, const Tensors& parameters) {
    if (!value || !is_tensor(value)) return {};
    const auto rate = value.cast<Tensor>();
    const auto is_beside = [&](const Tensor& x) { return x.device() == rate.device(); };
    return rate.numel() == 1 && std::ranges::all_of(parameters, is_beside) ? rate : Tensor();
  }

  bool follow_options(size_t index, py::handle given) {
    static const py::handle kRate = interned("lr");
    Group& group = groups_[index];
    optim::ParamGroup& settings = optimizer_->group(index);
    const Tensor rate = device_rate(entry_of(given, kRate), group.parameters);
    const bool same_rate = std::exchange(settings.rate, rate).is(rate);

    std::optional<optim::Options::Values> changed;
    auto key = option_keys_.begin();
    for (const auto& [name, old] : settings.options.values()) {
      const py::handle own_key = *key++;
      if (rate.defined() && own_key.is(kRate)) continue;
      py::handle value = entry_of(given, own_key);
      if (!value) value = entry_of(owner_.get().attr("defaults"), own_key);
      const OptionValue now =
          value ? option_from(name, value, old) : optimizer_->defaults().values().at(name);
      if (now == old) continue;
      if (!changed) changed = settings.options.values();
      (*changed)[name] = now;
    }
    if (changed) settings.options = optim::Options(std::move(*changed));
    if (!changed && !group.slots.empty()) return same_rate;
    const std::vector<std::string> names = optimizer_->state_names(index);
    if (names != group.state_names) make_slots(group, names);
    return same_rate;
  }

  void make_slots(Group& group, const std::vector<std::string>& names) {
    group.state_names = names;
    group.slots.clear();
    for (size_t position = 0; position < group.parameters.size(); ++position) {
      const Tensor& parameter = group.parameters[position];
      if (!optimizer_->owns(parameter)) continue;
      for (const std::string& name : names) {
        Tensor& own = optimizer_->state(parameter)[name];
        group.slots.push_back({position, interned(name), &own, own});
      }
    }
  }

  static bool follow_states(Group& group, const py::list& parameters, py::handle states) {
    bool same = true;
    size_t position = parameters.size();
    py::handle state;
    for (Slot& slot : group.slots) {
      if (std::exchange(position, slot.position) != slot.position)
        state = entry_of(states, PyList_GET_ITEM(parameters.ptr(), position));
      const py::handle value = entry_of(state, slot.key);
      const bool is_number = value && !value.is_none() && !is_tensor(value);
      const Tensor now = value && is_tensor(value) ? value.cast<Tensor>() : Tensor();
      if (!is_number && now.is(slot.shown) && now.is(*slot.own)) continue;
      slot.shown = now;
      // Older programs count steps in a plain number.
      *slot.own = is_number ? filled({}, value.cast<double>(), kFloat32, kCPU) : now;
      same = false;
    }
    if (!same) invalidate_recordings();
    return same;
  }

  /// Shows Python the tensors that the step has made or converted.
  void publish_states() {
    for (Group& group : groups_) {
      for (Slot& slot : group.slots) {
        if (slot.own->is(slot.shown)) continue;
        const py::object states = owner_.get().attr("state");
        states.attr("setdefault")(group.parameters[slot.position], py::dict())[slot.key] =
            *slot.own;
        slot.shown = *slot.own;
      }
    }
  }

  std::unique_ptr<Optimizer> optimizer_;
  WeakObject owner_;
  /// In the order of the optimizer's defaults, which is every group's.
  std::vector<py::handle> option_keys_;
  std::vector<Group> groups_;
  /// Set while the groups must be made again, whatever Python lists.
  bool is_stale_ = false;
};

/// mezzo/optim gives each group all its options, so the C++ defaults do not matter here.
template <class T, class TOptions>
void bind_optimizer(Scopes& scopes, const char* name) {
  scopes.optim.def(
      name, +[](py::handle owner) {
        return std::make_shared<UpdateKernel>(std::make_unique<T>(TOptions{}), owner);
      });
}

const Binding kOptimBinding([](Scopes& scopes) {
  using namespace mezzo::optim;
  py::class_<UpdateKernel, std::shared_ptr<UpdateKernel>>(scopes.optim, "Kernel",
                                                          "The step of a class of mezzo.optim.")
      .def("follow", &UpdateKernel::follow)
      .def("step", &UpdateKernel::step)
      .def("owns", &UpdateKernel::owns)
      .def("shard", &UpdateKernel::shard);
  bind_optimizer<SGD, SGDOptions>(scopes, "sgd");
  bind_optimizer<Adam, AdamOptions>(scopes, "adam");
  bind_optimizer<RMSprop, RMSpropOptions>(scopes, "rmsprop");
  bind_optimizer<Adagrad, AdagradOptions>(scopes, "adagrad");
  bind_optimizer<LAMB, LAMBOptions>(scopes, "lamb");
  bind_optimizer<Adadelta, AdadeltaOptions>(scopes, "adadelta");
  bind_optimizer<Adafactor, AdafactorOptions>(scopes, "adafactor");
  bind_optimizer<Adamax, AdamaxOptions>(scopes, "adamax");
  bind_optimizer<Muon, MuonOptions>(scopes, "muon");
  bind_optimizer<NAdam, NAdamOptions>(scopes, "nadam");
  bind_optimizer<RAdam, RAdamOptions>(scopes, "radam");
  scopes.optim.def("copy_of_state", &copy_of_state);
});

}  // namespace
}  // namespace mezzo::python
