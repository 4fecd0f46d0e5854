#pragma once

#include "mezzo/core/device.h"
#include "mezzo/cuda/runtime/check.h"
#include "mezzo/cuda/runtime/emulation.h"

namespace mezzo::cuda {

using OwnedEvent = Owned<cudaEvent_t, cudaEventDestroy>;

/// Whether any library in this process has started that GPU.
bool has_context(int index) noexcept;

/// Makes a GPU the current one of this thread for a while. Nearly any call of the runtime starts
/// the current GPU, so even one that names its stream or its event needs this.
class DeviceScope {
 public:
  explicit DeviceScope(Device device) noexcept : wanted_(card_of(device)) {
    cudaGetDevice(&previous_);
    if (previous_ != wanted_) cudaSetDevice(wanted_);
  }
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;
  ~DeviceScope() {
    // Every thread begins on cuda:0, and going back there would start it, at half a GiB.
    if (previous_ != wanted_ && has_context(previous_)) cudaSetDevice(previous_);
  }

 private:
  int previous_ = 0, wanted_;
};

/// Whether work queued on `stream` is being recorded into a graph, and so cannot be waited for.
inline bool is_capturing(cudaStream_t stream) {
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  check(cudaStreamIsCapturing(stream, &status), "query a stream");
  return status != cudaStreamCaptureStatusNone;
}

}  // namespace mezzo::cuda
