#pragma once

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "mezzo/core/formula.h"

// How Mezzo's value types cross between the languages.

namespace mezzo::python {

namespace py = pybind11;

/// Python's `dtype` objects. There is one for each DType, so `is` compares them.
struct DTypeObject {
  DType value;
};
py::handle dtype_object(DType dtype);

/// A tensor that is a parameter is an instance of `nn.Parameter`, whichever language made it.
struct ParameterImpl : TensorImpl {};

bool is_tensor(py::handle object);
/// These return false, with no Python error set, if `object` is of another type.
bool load_scalar(py::handle object, Scalar& scalar);
/// Accepts an integer as well as a sequence.
bool load_shape(py::handle object, Shape& shape);
bool load_device(py::handle object, Device& device);

py::object to_python(Scalar scalar);
/// A `Size`.
py::object to_python(const Shape& shape);
py::object to_python(Device device);

}  // namespace mezzo::python

namespace pybind11 {

template <>
struct polymorphic_type_hook<mezzo::TensorImpl> {
  static const void* get(const mezzo::TensorImpl* impl, const std::type_info*& type) {
    if (impl != nullptr && impl->is_parameter) type = &typeid(mezzo::python::ParameterImpl);
    return impl;
  }
};

namespace detail {

/// Python holds the TensorImpl, so one tensor is one Python object. Undefined becomes None; to
/// accept None, take a std::optional<Tensor>.
template <>
struct type_caster<mezzo::Tensor> {
  PYBIND11_TYPE_CASTER(mezzo::Tensor, const_name<mezzo::TensorImpl>());
  bool load(handle source, bool convert);
  static handle cast(const mezzo::Tensor& tensor, return_value_policy policy, handle parent);
};

template <>
struct type_caster<mezzo::DType> {
  PYBIND11_TYPE_CASTER(mezzo::DType, const_name<mezzo::python::DTypeObject>());
  bool load(handle source, bool convert);
  static handle cast(mezzo::DType dtype, return_value_policy /*policy*/, handle /*parent*/) {
    return mezzo::python::dtype_object(dtype).inc_ref();
  }
};

template <>
struct type_caster<mezzo::Device> {
  PYBIND11_TYPE_CASTER(mezzo::Device, io_name("mezzo._C.device | str | int", "mezzo._C.device"));
  bool load(handle source, bool /*convert*/) { return mezzo::python::load_device(source, value); }
  static handle cast(mezzo::Device device, return_value_policy /*policy*/, handle /*parent*/) {
    return mezzo::python::to_python(device).release();
  }
};

template <>
struct type_caster<mezzo::Scalar> {
  PYBIND11_TYPE_CASTER(mezzo::Scalar, const_name("float"));
  bool load(handle source, bool /*convert*/) { return mezzo::python::load_scalar(source, value); }
  static handle cast(mezzo::Scalar scalar, return_value_policy /*policy*/, handle /*parent*/) {
    return mezzo::python::to_python(scalar).release();
  }
};

template <>
struct type_caster<mezzo::Shape> {
  PYBIND11_TYPE_CASTER(mezzo::Shape,
                       io_name("int | collections.abc.Sequence[int]", "tuple[int, ...]"));
  bool load(handle source, bool /*convert*/) { return mezzo::python::load_shape(source, value); }
  static handle cast(const mezzo::Shape& shape, return_value_policy /*policy*/, handle /*parent*/) {
    return mezzo::python::to_python(shape).release();
  }
};

template <>
struct type_caster<mezzo::Operand> {
  PYBIND11_TYPE_CASTER(mezzo::Operand, const_name("mezzo._C.Tensor | float"));
  bool load(handle source, bool convert);
};

}  // namespace detail
}  // namespace pybind11
