#include "mezzo/core/random.h"
#include "mezzo/python/bindings/bindings.h"
#include "mezzo/python/bindings/device_object.h"

namespace mezzo::python {
namespace {

void bind_dtype(py::module_& root) {
  // The stub generator takes any class called "dtype" for NumPy's.
  root.attr("dtype") =
      py::class_<DTypeObject>(root, "DType", "The type of a tensor's elements.")
          .def_property_readonly("is_floating_point",
                                 [](DTypeObject self) { return is_floating(self.value); })
          .def_property_readonly("itemsize", [](DTypeObject self) { return size_of(self.value); })
          .def_property_readonly("is_signed",
                                 [](DTypeObject self) { return traits_of(self.value).is_signed; })
          .def_property_readonly("_digits",
                                 [](DTypeObject self) { return traits_of(self.value).digits; })
          .def_property_readonly("_largest",
                                 [](DTypeObject self) { return largest_finite(self.value); })
          .def("__repr__", [](DTypeObject self) { return concat("mezzo.", self.value); })
          .def("__reduce__", [](DTypeObject self) { return name_of(self.value); });
  for (DType dtype : kAllDTypes) root.attr(py::str(name_of(dtype))) = DTypeObject{dtype};
  root.def("get_default_dtype", &default_dtype, "The dtype of new floating-point tensors.");
  root.def("set_default_dtype", &set_default_dtype, "d"_a,
           "Sets the dtype of Python's floats, and of new tensors and layers that are given none.");
}

void bind_device(py::module_& root) {
  py::class_<DeviceObject>(root, "device", "Where a tensor lives: \"cpu\", \"cuda\" or \"cuda:N\".")
      .def(py::init(&DeviceObject::parse), "type"_a, "index"_a = py::none())
      .def_property_readonly("type",
                             [](const DeviceObject& self) { return name_of(self.value.type); })
      .def_property_readonly("index",
                             [](const DeviceObject& self) {
                               return self.has_index ? std::optional(self.value.index)
                                                     : std::nullopt;
                             })
      .def("__str__", &DeviceObject::text)
      .def("__repr__",
           [](const DeviceObject& self) {
             return concat("device(type='", name_of(self.value.type), '\'',
                           self.has_index ? concat(", index=", self.value.index) : "", ')');
           })
      .def("__eq__",
           [](const DeviceObject& self, const py::object& other) {
             return py::isinstance<DeviceObject>(other) &&
                    self.value == other.cast<DeviceObject>().value;
           })
      .def("__hash__",
           [](const DeviceObject& self) { return self.value.is_cpu() ? -2 : self.value.index; })
      .def("__reduce__", [](const DeviceObject& self) {
        return py::make_tuple(py::type::of<DeviceObject>(), py::make_tuple(self.text()));
      });
}

/// A negative seed wraps, as in PyTorch.
uint64_t seed_of(const py::object& seed) {
  return PyLong_AsUnsignedLongLongMask(py::int_(seed).ptr());
}

void bind_generator(Scopes& scopes) {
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
}

const Binding kValueTypesBinding(
    [](Scopes& scopes) {
      bind_dtype(scopes.root);
      bind_device(scopes.root);
      bind_generator(scopes);
    },
    Stage::kValueTypes);

}  // namespace
}  // namespace mezzo::python
