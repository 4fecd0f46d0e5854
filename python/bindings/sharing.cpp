#include <pybind11/numpy.h>

#include "mezzo/autograd/tape.h"
#include "mezzo/core/copy.h"
#include "mezzo/core/nominal_layout.h"
#include "mezzo/core/pinned.h"
#include "mezzo/core/recorder.h"
#include "mezzo/io/dlpack.h"
#include "mezzo/python/bindings/bindings.h"

// Sharing memory with NumPy, and through DLPack with any other library.
namespace mezzo::python {
namespace {

using namespace io::dlpack;

bool is_in_numpy(DType dtype) { return dtype != kBFloat16 && !is_float8(dtype); }

py::dtype numpy_dtype(DType dtype) {
  if (!is_in_numpy(dtype))
    throw py::type_error(concat("NumPy has no ", dtype, "; convert with float() first"));
  return py::dtype(std::string(name_of(dtype)));
}

DType dtype_of_array(const py::array& array) {
  for (DType dtype : kAllDTypes) {
    if (is_in_numpy(dtype) && array.dtype().equal(numpy_dtype(dtype))) return dtype;
  }
  throw py::type_error(
      concat("a tensor cannot hold NumPy's ", std::string(py::str(array.dtype())),
             "; it can hold float64, float32, float16, int64, int32, int16, int8, uint8 and bool"));
}

Shape shape_of_array(const py::array& array) {
  return {array.shape(), array.shape() + array.ndim()};
}

py::array as_array(const Tensor& x) {
  std::vector<py::ssize_t> strides;
  for (int64_t stride : x.strides()) strides.push_back(stride * size_of(x.dtype()));
  const py::capsule owner(new std::shared_ptr(x.storage()),
                          [](void* held) { delete static_cast<std::shared_ptr<Storage>*>(held); });
  return {numpy_dtype(x.dtype()), std::vector<py::ssize_t>(x.shape().begin(), x.shape().end()),
          strides, x.data(), owner};
}

py::array shared_array(const Tensor& x) {
  if (!x.device().is_cpu()) throw py::type_error("numpy: the tensor is on a GPU; call cpu() first");
  MEZZO_CHECK(!needs_tape({x}), "numpy: the tensor requires grad; call detach() first");
  forbid_skipping("reads a tensor's value on the host");
  materialize_layout(x);
  expose(*x.storage());
  return as_array(x);
}

Tensor from_numpy(const py::array& array) {
  const DType dtype = dtype_of_array(array);
  MEZZO_CHECK_AS(ValueError, array.writeable(),
                 "from_numpy: the array is read-only; use mezzo.tensor, which copies");
  Layout layout{shape_of_array(array), {}};
  bool regular = reinterpret_cast<uintptr_t>(array.data()) % size_of(dtype) == 0;
  for (int d = 0; d < array.ndim(); ++d) {
    regular &=
        array.shape(d) <= 1 || (array.strides(d) >= 0 && array.strides(d) % size_of(dtype) == 0);
    layout.strides.push_back(std::max<int64_t>(array.strides(d), 0) / size_of(dtype));
  }
  MEZZO_CHECK_AS(ValueError, regular,
                 "from_numpy: the array is reversed or misaligned; copy it first");
  const auto storage =
      std::make_shared<Storage>(kCPU, (layout.span() + 1) * size_of(dtype),
                                const_cast<void*>(array.data()), keep_alive(array));
  storage->expose();
  return {storage, dtype, layout};
}

void bind_numpy(Scopes& scopes) {
  scopes.method("numpy", &shared_array, "An array that shares this CPU tensor's memory.");
  scopes.function("from_numpy", &from_numpy, "ndarray"_a,
                  "A tensor that shares the array's memory.");
  // The array may share the tensor's memory, so these are for reading at once.
  scopes.root.def("values_of", [](const Tensor& x) {
    return as_array(to_host(x, is_in_numpy(x.dtype()) ? x.dtype() : kFloat32));
  });
  scopes.root.def("copy_array", [](const py::array& array, Device device) {
    const auto dense = py::array::ensure(array, py::array::c_style);
    const std::span bytes(static_cast<const std::byte*>(dense.data()), dense.nbytes());
    return from_host(bytes, shape_of_array(dense), dtype_of_array(dense), device);
  });
}

/// A consumer renames a capsule to show that it now owns the contents.
template <class Managed>
constexpr std::array kNames = {"dltensor", "used_dltensor"};
template <>
constexpr std::array kNames<DLManagedTensorVersioned> = {"dltensor_versioned",
                                                         "used_dltensor_versioned"};

/// Null unless `object` is an unused capsule of this kind.
template <class Managed>
Managed* contents_of(PyObject* object) {
  if (PyCapsule_IsValid(object, kNames<Managed>[0]) == 0) return nullptr;
  return static_cast<Managed*>(PyCapsule_GetPointer(object, kNames<Managed>[0]));
}

template <class Managed>
py::object wrap(Managed* managed) {
  return py::capsule(
      managed, kNames<Managed>[0], +[](PyObject* capsule) {
        if (auto* unused = contents_of<Managed>(capsule)) unused->deleter(unused);
      });
}

template <class Managed>
Tensor consume(const py::object& capsule) {
  Tensor result = adopt(contents_of<Managed>(capsule.ptr()));
  PyCapsule_SetName(capsule.ptr(), kNames<Managed>[1]);
  return result;
}

py::object to_capsule(const Tensor& x, bool versioned, bool copied) {
  if (!versioned) return wrap(share<DLManagedTensor>(x));
  auto* managed = share<DLManagedTensorVersioned>(x);
  if (copied) managed->flags |= kIsCopied;
  return wrap(managed);
}

Tensor from_capsule(const py::object& capsule, bool may_copy) {
  if (contents_of<DLManagedTensor>(capsule.ptr()) != nullptr)
    return consume<DLManagedTensor>(capsule);
  const auto* managed = contents_of<DLManagedTensorVersioned>(capsule.ptr());
  if (managed == nullptr)
    throw py::type_error("from_dlpack: an object with __dlpack__ or an unused capsule is needed");
  if (!may_copy && managed->major == kMajorVersion && (managed->flags & kReadOnly) != 0)
    throw py::buffer_error("from_dlpack: the array is read-only, and so needs a copy");
  return consume<DLManagedTensorVersioned>(capsule);
}

void bind_dlpack(Scopes& scopes) {
  scopes.root.def("to_capsule", &to_capsule);
  scopes.root.def("from_capsule", &from_capsule);
  scopes.root.def("dlpack_device", [](Device device) {
    const DLDevice described = describe_device(device);
    return std::pair(described.type, described.index);
  });
  scopes.root.def("device_from_dlpack",
                  [](int32_t type, int32_t index) { return device_from({type, index}); });
}

const Binding kSharingBinding([](Scopes& scopes) {
  bind_numpy(scopes);
  bind_dlpack(scopes);
});

}  // namespace
}  // namespace mezzo::python
