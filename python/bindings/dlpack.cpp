#include "mezzo/io/dlpack.h"

#include "mezzo/python/bindings/bindings.h"

namespace mezzo::python {
namespace {

using namespace io::dlpack;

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

const Binding kBinding([](Scopes& scopes) {
  scopes.root.def("to_capsule", &to_capsule);
  scopes.root.def("from_capsule", &from_capsule);
  scopes.root.def("dlpack_device", [](Device device) {
    const DLDevice described = describe_device(device);
    return std::pair(described.type, described.index);
  });
  scopes.root.def("device_from_dlpack",
                  [](int32_t type, int32_t index) { return device_from({type, index}); });
});

}  // namespace
}  // namespace mezzo::python
