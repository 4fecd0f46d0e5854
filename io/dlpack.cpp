#include "mezzo/io/dlpack.h"

#include "mezzo/core/backend.h"
#include "mezzo/core/copy.h"
#include "mezzo/core/nominal_layout.h"
#include "mezzo/core/pinned.h"
#include "mezzo/core/recorder.h"

namespace mezzo::io::dlpack {
namespace {

constexpr int32_t kDLCPU = 1, kDLCUDA = 2, kDLCUDAHost = 3;
constexpr uint8_t kDLInt = 0, kDLUInt = 1, kDLFloat = 2, kDLBfloat = 4, kDLBool = 6,
                  kDLFloat8E4M3 = 10, kDLFloat8E5M2 = 12;

template <class Managed>
constexpr bool kVersioned = std::is_same_v<Managed, DLManagedTensorVersioned>;

DLDataType describe_dtype(DType dtype) {
  const auto with = [&](uint8_t code) {
    return DLDataType{code, static_cast<uint8_t>(8 * size_of(dtype)), 1};
  };
  if (dtype == kBool) return with(kDLBool);
  if (dtype == kUInt8) return with(kDLUInt);
  if (dtype == kBFloat16) return with(kDLBfloat);
  if (is_float8(dtype)) return with(dtype == kFloat8E4M3 ? kDLFloat8E4M3 : kDLFloat8E5M2);
  return with(is_floating(dtype) ? kDLFloat : kDLInt);
}

DType dtype_from(DLDataType type) {
  for (DType dtype : kAllDTypes) {
    if (describe_dtype(dtype) == type) return dtype;
  }
  fail<ValueError>("from_dlpack: Mezzo has no dtype with code ", int{type.code}, ", ",
                   int{type.bits}, " bits and ", type.lanes, " lanes");
}

Layout layout_of(const DLTensor& tensor) {
  Layout layout{Shape(tensor.shape, tensor.shape + std::max(tensor.ndim, 0))};
  layout.strides = contiguous_strides(layout.shape);
  if (tensor.strides == nullptr || layout.shape.contains(0)) return layout;
  for (int d = 0; d < tensor.ndim; ++d) {
    MEZZO_CHECK_AS(ValueError, tensor.strides[d] >= 0 || layout.shape[d] == 1,
                   "from_dlpack: dimension ", d, " is reversed; copy the array first");
    if (tensor.strides[d] >= 0) layout.strides[d] = tensor.strides[d];
  }
  return layout;
}

/// Keeps alive what a shared struct points to.
template <class Managed>
struct Loan {
  Managed managed;
  std::shared_ptr<Storage> storage;
  Layout layout;
};

}  // namespace

DLDevice describe_device(Device device) {
  return {device.is_cpu() ? kDLCPU : kDLCUDA, device.index};
}

Device device_from(DLDevice device) {
  if (device.type == kDLCPU || device.type == kDLCUDAHost) return kCPU;
  MEZZO_CHECK_AS(ValueError, device.type == kDLCUDA, "DLPack's device type ", device.type,
                 " is neither the CPU nor CUDA");
  return {DeviceType::kCUDA, device.index};
}

// Neither library's allocator sees the other's streams. So before memory goes back to its owner,
// which may reuse it at once, both deleters wait for the work that is queued on the device.

template <class Managed>
Managed* share(const Tensor& x) {
  forbid_skipping("shares a tensor with another library");
  materialize_layout(x);
  expose(*x.storage());
  auto* loan = new Loan<Managed>{{}, x.storage(), x.layout()};
  Managed& managed = loan->managed;
  managed.tensor = {.data = x.data(),
                    .device = describe_device(x.device()),
                    .ndim = x.dim(),
                    .dtype = describe_dtype(x.dtype()),
                    .shape = loan->layout.shape.begin(),
                    .strides = loan->layout.strides.begin()};
  managed.context = loan;
  managed.deleter = [](Managed* self) {
    const std::unique_ptr<Loan<Managed>> returned(static_cast<Loan<Managed>*>(self->context));
    backend(returned->storage->device()).drain();
  };
  if constexpr (kVersioned<Managed>) managed.major = kMajorVersion;
  return &managed;
}

template <class Managed>
Tensor adopt(Managed* managed) {
  bool read_only = false;
  if constexpr (kVersioned<Managed>) {
    MEZZO_CHECK_AS(ValueError, managed->major == kMajorVersion, "from_dlpack: DLPack version ",
                   managed->major, " is not supported");
    read_only = (managed->flags & kReadOnly) != 0;
  }
  const DLTensor& tensor = managed->tensor;
  const DType dtype = dtype_from(tensor.dtype);
  const Device device = device_from(tensor.device);
  const Layout layout = layout_of(tensor);
  Backend& owner = backend(device);
  std::byte* data = static_cast<std::byte*>(tensor.data) + tensor.byte_offset;
  MEZZO_CHECK_AS(ValueError, reinterpret_cast<uintptr_t>(data) % size_of(dtype) == 0,
                 "from_dlpack: the array is misaligned; copy it first");
  forbid_skipping("takes a tensor from another library");

  const int64_t bytes = layout.shape.contains(0) ? 0 : (layout.span() + 1) * size_of(dtype);
  const auto storage = std::make_shared<Storage>(device, bytes, data, nullptr);
  storage->expose();
  const Tensor borrowed(storage, dtype, layout);
  Tensor result = read_only ? copy_of(borrowed) : borrowed;
  // Last, as nothing may fail once the memory has changed hands.
  storage->bind(data, std::shared_ptr<void>(managed, [&owner](Managed* held) {
                  owner.drain();
                  if (held->deleter != nullptr) held->deleter(held);
                }));
  return result;
}

template DLManagedTensor* share(const Tensor&);
template DLManagedTensorVersioned* share(const Tensor&);
template Tensor adopt(DLManagedTensor*);
template Tensor adopt(DLManagedTensorVersioned*);

}  // namespace mezzo::io::dlpack
