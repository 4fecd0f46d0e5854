// Users' extensions compile this file too, so it finds what it needs through Python.

#include "mezzo/python/bindings/casters.h"

#include "mezzo/core/current_gpu.h"
#include "mezzo/python/bindings/device_object.h"

namespace mezzo::python {
namespace {

bool load_integer(py::handle object, int64_t& value) {
  if (PyIndex_Check(object.ptr()) == 0) return false;
  value = PyLong_AsLongLong(object.ptr());
  if (value != -1 || PyErr_Occurred() == nullptr) return true;
  PyErr_Clear();
  return false;
}

}  // namespace

DeviceObject DeviceObject::parse(const py::object& type, std::optional<int> index) {
  if (py::isinstance<DeviceObject>(type) && !index) return type.cast<DeviceObject>();
  const auto text = py::isinstance<py::int_>(type) ? concat("cuda:", type.cast<int>())
                                                   : std::string(py::str(type));
  const std::string full = index ? concat(text, ':', *index) : text;
  return {Device::parse(full), full.find(':') != std::string::npos};
}

py::handle dtype_object(DType dtype) {
  // These live as long as the interpreter, whose lock guards them.
  static std::array<py::handle, kAllDTypes.size()> objects;
  py::handle& object = objects[static_cast<size_t>(dtype)];
  if (!object)
    object = py::object(py::module_::import("mezzo._C").attr(py::str(name_of(dtype)))).release();
  return object;
}

bool is_tensor(py::handle object) {
  static auto* const type = reinterpret_cast<PyTypeObject*>(py::type::of<TensorImpl>().ptr());
  return PyObject_TypeCheck(object.ptr(), type) != 0;
}

bool load_scalar(py::handle object, Scalar& scalar) {
  int64_t integer = 0;
  if (PyFloat_Check(object.ptr()) != 0) {
    scalar = PyFloat_AS_DOUBLE(object.ptr());
  } else if (PyBool_Check(object.ptr()) != 0) {
    scalar = object.ptr() == Py_True;
  } else if (is_tensor(object)) {
    const auto tensor = object.cast<Tensor>();
    if (tensor.dim() != 0 || tensor.requires_grad()) return false;
    scalar = tensor.item();
  } else if (load_integer(object, integer)) {
    scalar = integer;
  } else if (py::isinstance(object, py::module_::import("numpy").attr("generic"))) {
    const py::object plain = object.attr("item")();
    return (PyFloat_Check(plain.ptr()) != 0 || PyBool_Check(plain.ptr()) != 0) &&
           load_scalar(plain, scalar);
  } else {
    return false;
  }
  return true;
}

bool load_shape(py::handle object, Shape& shape) {
  int64_t size = 0;
  shape = {};
  if (PyTuple_Check(object.ptr()) == 0 && PyList_Check(object.ptr()) == 0 &&
      PyRange_Check(object.ptr()) == 0) {
    if (!load_integer(object, size)) return false;
    shape.push_back(size);
    return true;
  }
  for (const py::handle entry : object) {
    if (!load_integer(entry, size)) return false;
    shape.push_back(size);
  }
  return true;
}

bool load_device(py::handle object, Device& device) {
  if (!py::isinstance<DeviceObject>(object) && !py::isinstance<py::str>(object) &&
      PyLong_CheckExact(object.ptr()) == 0)
    return false;
  const DeviceObject named = DeviceObject::parse(py::reinterpret_borrow<py::object>(object), {});
  device = named.value.is_cuda() && !named.has_index ? current_gpu() : named.value;
  return true;
}

py::object to_python(Scalar scalar) {
  if (is_floating(scalar.dtype())) return py::float_(scalar.to<double>());
  if (scalar.dtype() == kBool) return py::bool_(scalar.to<bool>());
  return py::int_(scalar.to<int64_t>());
}

py::object to_python(const Shape& shape) {
  static py::handle size_class;
  if (!size_class)
    size_class = py::object(py::module_::import("mezzo._support").attr("Size")).release();
  py::tuple sizes(shape.size());
  for (int d = 0; d < shape.size(); ++d) sizes[d] = py::int_(shape[d]);
  return size_class(sizes);
}

py::object to_python(Device device) { return py::cast(DeviceObject{device, !device.is_cpu()}); }

}  // namespace mezzo::python

namespace pybind11::detail {

using ImplCaster = make_caster<std::shared_ptr<mezzo::TensorImpl>>;

bool type_caster<mezzo::Tensor>::load(handle source, bool /*convert*/) {
  if (!mezzo::python::is_tensor(source)) return false;
  // Read directly, as looking the type up again would be a good part of a small op's cost.
  const value_and_holder stored(reinterpret_cast<instance*>(source.ptr()), nullptr, 0, 0);
  if (!stored.holder_constructed()) return false;
  value = mezzo::Tensor(stored.holder<std::shared_ptr<mezzo::TensorImpl>>());
  return true;
}

handle type_caster<mezzo::Tensor>::cast(const mezzo::Tensor& tensor, return_value_policy policy,
                                        handle parent) {
  return ImplCaster::cast(tensor.handle(), policy, parent);
}

bool type_caster<mezzo::DType>::load(handle source, bool /*convert*/) {
  for (mezzo::DType dtype : mezzo::kAllDTypes) {
    value = dtype;
    if (source.is(mezzo::python::dtype_object(dtype))) return true;
  }
  for (const auto& [type, dtype] : {std::pair(&PyBool_Type, mezzo::kBool),
                                    {&PyLong_Type, mezzo::kInt64},
                                    {&PyFloat_Type, mezzo::kFloat64}}) {
    value = dtype;
    if (source.ptr() == reinterpret_cast<PyObject*>(type)) return true;
  }
  return false;
}

bool type_caster<mezzo::Operand>::load(handle source, bool convert) {
  type_caster<mezzo::Tensor> tensor;
  if (!tensor.load(source, convert)) return mezzo::python::load_scalar(source, value.scalar);
  value = static_cast<mezzo::Tensor&&>(std::move(tensor));
  return true;
}

}  // namespace pybind11::detail
