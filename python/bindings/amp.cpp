#include "mezzo/amp/float8.h"
#include "mezzo/amp/opt_level.h"
#include "mezzo/amp/overflow_finder.h"
#include "mezzo/python/bindings/bindings.h"

namespace mezzo::python {
namespace {

using namespace mezzo::amp;

/// Stands for an optimizer of Python's, which takes its step itself once it has the overflow flag.
class PythonSteppable : public Steppable {
 public:
  explicit PythonSteppable(py::function list_parameters)
      : list_parameters_(std::move(list_parameters)) {}

  Tensors parameters() const override { return list_parameters_().cast<Tensors>(); }
  void step_unless(const Tensor& overflow) override { overflow_ = overflow; }

  /// What `owner` would have the step depend on. Undefined if the step is certain.
  template <class Owner>
  static OptionalTensor overflow_for(Owner& owner, PythonSteppable& optimizer) {
    owner.step(optimizer);
    return std::exchange(optimizer.overflow_, {});
  }

 private:
  py::function list_parameters_;
  Tensor overflow_;
};

std::vector<Steppable*> steppables(const py::list& objects) {
  std::vector<Steppable*> found;
  for (const py::handle object : objects) found.push_back(&object.cast<PythonSteppable&>());
  return found;
}

using RuleMap = std::map<std::string, Rule>;

void bind_policies(py::module_& root) {
  py::enum_<Rule>(root, "Rule", "What an op does with floating-point inputs under autocast.")
      .value("FOLLOW", Rule::kFollow, "Keeps their dtype, or takes the widest.")
      .value("LOW", Rule::kLow, "Runs in the region's 16-bit type.")
      .value("FLOAT32", Rule::kFloat32, "Returns float32.")
      .value("WIDE_RANGE", Rule::kWideRange, "As FOLLOW, but float16 becomes float32.");
  const auto overrides_of = [](const Policy& self) {
    return RuleMap(self.overrides().begin(), self.overrides().end());
  };
  py::class_<Policy>(
      root, "Policy",
      "A 16-bit dtype, float8, or float32 for no casting, and the ops whose rules it changes.")
      .def(py::init([](DType dtype, const RuleMap& overrides) {
             return Policy(dtype, Rules(overrides.begin(), overrides.end()));
           }),
           "dtype"_a, "overrides"_a = RuleMap())
      .def_property_readonly("dtype", &Policy::dtype)
      .def_property_readonly("overrides", overrides_of)
      .def(
          "__eq__", [](const Policy& a, const Policy& b) { return a == b; }, py::is_operator())
      .def("__repr__",
           [=](const Policy& self) {
             return py::str("Policy({}, {})").format(self.dtype(), overrides_of(self));
           })
      .def("__reduce__", [=](const Policy& self) {
        return py::make_tuple(py::type::of<Policy>(),
                              py::make_tuple(self.dtype(), overrides_of(self)));
      });
  root.def("declared_rules",
           [] { return RuleMap(declared_rules().begin(), declared_rules().end()); });
  root.def("apply_rule", &apply_rule);

  py::class_<Modes>(root, "AutocastState")
      .def(py::init([] { return modes(); }))
      .def("restore", [](const Modes& self) {
        const bool grad_enabled = modes().grad_enabled;
        modes() = self;
        modes().grad_enabled = grad_enabled;
      });
  root.def("get_autocast", [](Device device) { return half_type_in_force(device.type); });
  root.def("get_policy_dtype", [](Device device) { return modes().autocast_on(device.type); });
  root.def("set_autocast",
           [](Device device, const Policy& policy) { set_autocast(device.type, policy); });
  root.def("set_autocast", [](Device device, DType dtype) { set_autocast(device.type, dtype); });
}

void bind_scaling(py::module_& root) {
  using OptionValues = std::tuple<double, double, double, int64_t, bool, double, double>;
  using StateValues = std::tuple<double, int64_t, int64_t, int64_t>;
  static constexpr auto kAsOptions = [](const OptionValues& values) {
    return std::apply([](auto... x) { return GradScalerOptions{x...}; }, values);
  };

  py::class_<PythonSteppable>(root, "PythonSteppable").def(py::init<py::function>());
  py::class_<GradScaler>(root, "GradScaler")
      .def(py::init([](const OptionValues& values) { return GradScaler(kAsOptions(values)); }))
      .def("scale", &GradScaler::scale)
      .def("unscale_",
           [](GradScaler& self, PythonSteppable& optimizer) { self.unscale_(optimizer); })
      .def("overflow_for", &PythonSteppable::overflow_for<GradScaler>)
      .def("update", &GradScaler::update)
      .def("options",
           [](const GradScaler& self) {
             const auto& [scale, growth, backoff, interval, enabled, least, most] = self.options();
             return OptionValues(scale, growth, backoff, interval, enabled, least, most);
           })
      .def("set_options", [](GradScaler& self,
                             const OptionValues& values) { self.set_options(kAsOptions(values)); })
      .def("state",
           [](const GradScaler& self) {
             const auto [scale, clean, skips, at_floor] = self.state();
             return StateValues(scale, clean, skips, at_floor);
           })
      .def("set_state", [](GradScaler& self, double scale, int64_t clean, int64_t skips,
                           int64_t at_floor) { self.set_state({scale, clean, skips, at_floor}); });

  py::class_<MixedPrecision>(root, "MixedPrecision")
      .def(py::init([](const std::string& level, DType dtype, std::optional<double> scale,
                       bool dynamic, double least, double most, int64_t losses) {
        return MixedPrecision({level, dtype, scale, dynamic, least, most, losses});
      }))
      .def("policy", &MixedPrecision::policy)
      .def("parameter_dtype", &MixedPrecision::parameter_dtype)
      .def("input_dtype", &MixedPrecision::input_dtype)
      .def("begin_backward",
           [](MixedPrecision& self, const Tensor& loss, const py::list& optimizers, int64_t id) {
             return self.begin_backward(loss, steppables(optimizers), id);
           })
      .def("end_backward",
           [](MixedPrecision& self, const py::list& optimizers, int64_t id, bool succeeded) {
             self.end_backward(steppables(optimizers), id, succeeded);
           })
      .def("overflow_for", &PythonSteppable::overflow_for<MixedPrecision>)
      .def("scaler", &MixedPrecision::scaler, py::return_value_policy::reference_internal);
}

/// Keeps its report after it has stopped watching.
struct Finder {
  std::optional<OverflowFinder> watching{std::in_place};
  OverflowReport last;

  const OverflowReport& report() const { return watching ? watching->report() : last; }
  void stop() {
    last = report();
    watching.reset();
  }
};

void bind_finder(py::module_& root) {
  py::class_<Overflow>(root, "Overflow", "The first op whose result was not finite.")
      .def_readonly("module", &Overflow::module)
      .def_readonly("op", &Overflow::op)
      .def_readonly("phase", &Overflow::phase)
      .def_readonly("detail", &Overflow::detail);
  py::class_<Finder>(root, "OverflowReport", "What `find_overflow` has found.")
      .def(py::init<>())
      .def("_stop", &Finder::stop)
      .def_property_readonly("first", [](const Finder& self) { return self.report().first; })
      .def_property_readonly("underflows",
                             [](const Finder& self) { return self.report().underflows; })
      .def("__str__", [](const Finder& self) { return self.report().text(); });
}

const Binding kAmpBinding(
    [](Scopes& scopes) {
      bind_policies(scopes.root);
      bind_scaling(scopes.root);
      bind_finder(scopes.root);
    },
    Stage::kBaseClasses);

}  // namespace
}  // namespace mezzo::python
