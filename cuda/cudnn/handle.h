#pragma once

#include "mezzo/cuda/runtime/gpu.h"

namespace mezzo::cuda {

/// The GPU's cuDNN handle, set to this thread's stream.
inline cudnnHandle_t cudnn_handle(Gpu& gpu) {
  struct Cudnn {
    using Handle = Owned<cudnnHandle_t, cudnnDestroy>;
    Handle handle = Handle::make(cudnnCreate);
  };
  cudnnHandle_t handle = gpu.state<Cudnn>().handle.get();
  check(cudnnSetStream(handle, gpu.stream().get()), "choose a stream");
  return handle;
}

inline cudnnDataType_t cudnn_type(DType dtype) {
  if (is_half(dtype)) return dtype == kFloat16 ? CUDNN_DATA_HALF : CUDNN_DATA_BFLOAT16;
  if (dtype == kBool) return CUDNN_DATA_BOOLEAN;
  if (!is_floating(dtype)) return dtype == kInt32 ? CUDNN_DATA_INT32 : CUDNN_DATA_INT64;
  return dtype == kFloat32 ? CUDNN_DATA_FLOAT : CUDNN_DATA_DOUBLE;
}

}  // namespace mezzo::cuda
