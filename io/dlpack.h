#pragma once

#include "mezzo/core/tensor.h"

/// Sharing tensors with other libraries. The structs have the memory layout of DLPack 1.x, so a
/// pointer to one can be cast to its namesake in dlpack.h.
namespace mezzo::io::dlpack {

struct DLDevice {
  int32_t type, index;
};
struct DLDataType {
  uint8_t code, bits;
  uint16_t lanes;
  friend bool operator==(DLDataType, DLDataType) = default;
};
struct DLTensor {
  void* data;
  DLDevice device;
  int32_t ndim;
  DLDataType dtype;
  int64_t* shape;
  /// In elements. Null means contiguous.
  int64_t* strides;
  uint64_t byte_offset;
};
/// The form that came before version 1.
struct DLManagedTensor {
  DLTensor tensor;
  void* context;
  void (*deleter)(DLManagedTensor*);
};
struct DLManagedTensorVersioned {
  uint32_t major, minor;
  void* context;
  void (*deleter)(DLManagedTensorVersioned*);
  uint64_t flags;
  DLTensor tensor;
};

inline constexpr uint32_t kMajorVersion = 1;
inline constexpr uint64_t kReadOnly = 1, kIsCopied = 2;

DLDevice describe_device(Device device);
Device device_from(DLDevice device);

/// `Managed` is either managed struct. The receiver calls its deleter, once. Ordering the work of
/// the two libraries is up to the caller; see Backend::order_before.
template <class Managed>
Managed* share(const Tensor& x);

/// Raises if Mezzo cannot use the memory, which then stays the caller's. Else the result owns it,
/// or is a copy if the memory is read-only.
template <class Managed>
Tensor adopt(Managed* managed);

}  // namespace mezzo::io::dlpack
