#include <pybind11/native_enum.h>

#include "mezzo/autograd/tape.h"
#include "mezzo/core/modes.h"
#include "mezzo/core/nominal_layout.h"
#include "mezzo/nn/module.h"
#include "mezzo/python/bindings/factory.h"
#include "mezzo/python/bindings/synonyms.h"

namespace mezzo::python {
namespace {

// Python 3.11 gives its own classes with a managed `__dict__` this offset, and pybind11 does not.
// Without it, subclasses seem to have another layout, and `__class__` cannot be assigned.
void allow_class_assignment([[maybe_unused]] py::handle bound) {
#if PY_VERSION_HEX < 0x030C0000
  auto* const type = reinterpret_cast<PyTypeObject*>(bound.ptr());
  if (PyType_HasFeature(type, Py_TPFLAGS_MANAGED_DICT) != 0) {
    type->tp_dictoffset = -type->tp_basicsize - static_cast<Py_ssize_t>(3 * sizeof(PyObject*));
  }
#endif
}

void bind_classes(Scopes& scopes) {
  py::class_<TensorImpl, std::shared_ptr<TensorImpl>>(scopes.root, "Tensor", py::dynamic_attr(),
                                                      "A strided array on one device.")
      .def(py::init([](const py::args& arguments) {
        const py::object made =
            py::module_::import("mezzo._legacy").attr("construct")(default_dtype(), *arguments);
        return std::make_shared<TensorImpl>(made.cast<Tensor>().impl());
      }));
  py::native_enum<MemoryFormat>(scopes.root, "memory_format", "enum.Enum",
                                "The order in which dimensions lie in memory.")
      .value("contiguous_format", MemoryFormat::kContiguous)
      .value("preserve_format", MemoryFormat::kPreserve)
      .value("channels_last", MemoryFormat::kChannelsLast)
      .value("channels_last_3d", MemoryFormat::kChannelsLast3d)
      .finalize();
  py::class_<ParameterImpl, TensorImpl, std::shared_ptr<ParameterImpl>>(
      scopes.nn, "Parameter", "A tensor that a module lists among its parameters.")
      .def(py::init([](const OptionalTensor& data, bool requires_grad) {
             const Tensor made = nn::Parameter(data ? *data : empty({0}), requires_grad);
             return std::make_shared<ParameterImpl>(ParameterImpl{made.impl()});
           }),
           "data"_a = py::none(), "requires_grad"_a = true);
  allow_class_assignment(scopes.root.attr("Tensor"));
  allow_class_assignment(scopes.nn.attr("Parameter"));
}

void bind_geometry(Scopes& scopes) {
  scopes.property("shape", [](const Tensor& x) { return x.shape(); });
  scopes.property("dtype", [](const Tensor& x) { return x.dtype(); });
  scopes.property("device", [](const Tensor& x) { return x.device(); });
  scopes.property("ndim", [](const Tensor& x) { return x.dim(); });
  scopes.property("is_cuda", [](const Tensor& x) { return x.device().is_cuda(); });
  scopes.property("is_cpu", [](const Tensor& x) { return x.device().is_cpu(); });
  scopes.property("nbytes", [](const Tensor& x) { return x.numel() * size_of(x.dtype()); });
  scopes.property("_version", [](const Tensor& x) { return x.storage()->version(); });

  using Count = int64_t (*)(const Tensor&);
  scopes.method("dim", Count{[](const Tensor& x) -> int64_t { return x.dim(); }});
  scopes.function_and_method("numel", Count{[](const Tensor& x) { return x.numel(); }});
  scopes.method("get_device", Count{[](const Tensor& x) -> int64_t {
                  return x.device().is_cpu() ? -1 : x.device().index;
                }});
  scopes.method("element_size", Count{[](const Tensor& x) { return size_of(x.dtype()); }});
  scopes.method("storage_offset", Count{[](const Tensor& x) { return nominal_layout(x).offset; }});
  scopes.method("data_ptr", Count{[](const Tensor& x) {
                  materialize_layout(x);
                  return reinterpret_cast<int64_t>(x.data());
                }});
  scopes.method("__len__", Count{[](const Tensor& x) {
                  if (x.dim() == 0) throw py::type_error("a scalar tensor has no length");
                  return x.size(0);
                }});
  add_synonym(scopes, "ndimension", "dim");
  add_synonym(scopes, "nelement", "numel");
  scopes.method("size", [](const Tensor& x, int64_t dim) { return x.size(dim); }, "dim"_a);
  scopes.method("size", [](const Tensor& x) { return x.shape(); });
  scopes.method(
      "stride", [](const Tensor& x, int64_t dim) { return x.alias(nominal_layout(x)).stride(dim); },
      "dim"_a);
  scopes.method("stride",
                [](const Tensor& x) { return py::tuple(to_python(nominal_layout(x).strides)); });
  scopes.method(
      "is_contiguous",
      [](const Tensor& x, OptionalFormat format) {
        return is_contiguous(x, format.value_or(MemoryFormat::kContiguous));
      },
      "memory_format"_a = py::none());
  scopes.root.def("stored_strides", [](const Tensor& x) { return x.strides(); });
  scopes.root.def("broadcast_shapes", [](const std::vector<Shape>& shapes) {
    Shape common;
    for (const Shape& shape : shapes) common = broadcast_shapes("broadcast_shapes", common, shape);
    return common;
  });
  scopes.function_and_method("is_floating_point",
                             [](const Tensor& x) { return is_floating(x.dtype()); });
  scopes.method(
      "item", [](const Tensor& x) { return x.item(); }, py::call_guard<py::gil_scoped_release>());
}

/// PyTorch lets every write through `.data` pass, even where that spoils a gradient. Mezzo does so
/// where programs mean it: in layers that constrain their weights at each call, and in custom
/// functions, which answer for their own gradients.
Tensor data_of(const Tensor& x) {
  return x.impl().is_parameter || modes().is_in_custom_forward ? x.unchecked() : x.detach();
}

void bind_gradients(Scopes& scopes) {
  scopes.property(
      "requires_grad", [](const Tensor& x) { return x.requires_grad(); },
      py::cpp_function([](const Tensor& x, bool required) { x.requires_grad_(required); }));
  scopes.property(
      "grad", [](const Tensor& x) { return x.grad(); },
      py::cpp_function(
          [](const Tensor& x, const OptionalTensor& grad) { x.set_grad(or_undefined(grad)); }));
  scopes.property("data", &data_of, py::cpp_function([](const Tensor& x, const Tensor& data) {
                    MEZZO_CHECK(!x.requires_grad() || is_floating(data.dtype()),
                                "data: a tensor that requires grad cannot hold ", data.dtype());
                    x.set_data(data);
                  }));
  scopes.property("is_leaf", &is_leaf);
  scopes.method(
      "requires_grad_", [](const Tensor& x, bool required) { return x.requires_grad_(required); },
      "requires_grad"_a = true);
  scopes.function_and_method("detach", [](const Tensor& x) { return x.detach(); });
}

const Binding kTensorBinding(
    [](Scopes& scopes) {
      bind_classes(scopes);
      bind_geometry(scopes);
      bind_gradients(scopes);
    },
    Stage::kTensor);

}  // namespace
}  // namespace mezzo::python
