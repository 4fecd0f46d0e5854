#include "mezzo/core/random.h"
#include "mezzo/python/bindings/bindings.h"

namespace mezzo::python {
namespace {

/// A negative seed wraps, as in PyTorch.
uint64_t seed_of(const py::object& seed) {
  return PyLong_AsUnsignedLongLongMask(py::int_(seed).ptr());
}

const Binding kBinding(
    [](Scopes& scopes) {
      py::class_<Generator>(scopes.root, "Generator",
                            "A source of random numbers, which are the same on every device.")
          .def(py::init<Device>(), "device"_a = "cpu")
          .def_property_readonly("device", &Generator::device)
          .def_property_readonly("_draws", &Generator::draws)
          .def("_set_state", &Generator::set_state)
          .def("initial_seed", &Generator::seed)
          .def(
              "manual_seed",
              [](const Generator& self, const py::object& seed) -> const Generator& {
                self.set_state(seed_of(seed));
                return self;
              },
              "seed"_a, py::return_value_policy::reference);
      scopes.root.def("default_generator", &default_generator, "device"_a);
      scopes.function(
          "manual_seed",
          [](const py::object& seed) {
            manual_seed(seed_of(seed));
            return default_generator(kCPU);
          },
          "seed"_a, "Seeds the default generator of every device.");
    },
    Stage::kBaseClasses);

}  // namespace
}  // namespace mezzo::python
