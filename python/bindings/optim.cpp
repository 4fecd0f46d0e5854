#include "mezzo/optim/adagrad.h"
#include "mezzo/optim/adam.h"
#include "mezzo/optim/lamb.h"
#include "mezzo/optim/rmsprop.h"
#include "mezzo/optim/sgd.h"
#include "mezzo/python/bindings/bindings.h"

namespace mezzo::python {
namespace {

using namespace mezzo::optim;

/// mezzo/optim gives each group all its options, so the C++ defaults do not matter here.
template <class T, class TOptions>
void bind_optimizer(Scopes& scopes, const char* name) {
  scopes.optim.def(
      name, +[]() -> std::unique_ptr<Optimizer> { return std::make_unique<T>(TOptions{}); });
}

const Binding kOptimBinding(
    [](Scopes& scopes) {
      py::class_<Optimizer>(scopes.optim, "Kernel",
                            "The C++ optimizer behind a class of mezzo.optim.")
          .def("add_group",
               [](Optimizer& self, Tensors params, const Options::Values& values) {
                 self.add_param_group({std::move(params), Options(values)});
               })
          .def("set_option",
               [](Optimizer& self, size_t group, const std::string& name,
                  const OptionValue& value) { self.group(group).options.set(name, value); })
          .def("option_names",
               [](const Optimizer& self) {
                 std::vector<std::string> names;
                 for (const auto& [name, value] : self.defaults().values()) names.push_back(name);
                 return names;
               })
          .def("state",
               [](Optimizer& self, const Tensor& parameter) { return self.state(parameter); })
          .def("set_state", &Optimizer::set_state)
          .def("parameters", &Optimizer::parameters)

          .def("zero_grad", &Optimizer::zero_grad)
          .def("step", &Optimizer::step);
      bind_optimizer<SGD, SGDOptions>(scopes, "sgd");
      bind_optimizer<Adam, AdamOptions>(scopes, "adam");
      bind_optimizer<RMSprop, RMSpropOptions>(scopes, "rmsprop");
      bind_optimizer<Adagrad, AdagradOptions>(scopes, "adagrad");
      bind_optimizer<LAMB, LAMBOptions>(scopes, "lamb");
      scopes.optim.def("copy_of_state", &copy_of_state);
    },
    Stage::kBaseClasses);

}  // namespace
}  // namespace mezzo::python
