#pragma once

#include <mutex>

#include "mezzo/core/stream.h"
#include "mezzo/cuda/jit/fault.h"
#include "mezzo/cuda/runtime/runtime.h"

namespace mezzo::cuda {

/// Where the kernels of one GPU report bad input.
class FaultBox {
 public:
  explicit FaultBox(Device device);

  const FaultLog& log() const { return log_; }
  /// Raises the error that a kernel has reported, once. Called after each wait for the device.
  void raise_if_any() const;

 private:
  Device device_;
  FaultLog log_{};
  mutable std::mutex taking_;
};

class CudaStream : public Stream {
 public:
  CudaStream(Device device, const FaultBox& faults);

  cudaStream_t get() const { return stream_.get(); }
  const FaultBox& faults() const { return faults_; }

  Device device() const override { return device_; }
  uintptr_t handle() const override { return reinterpret_cast<uintptr_t>(get()); }
  void synchronize() override;
  void wait(const Event& event) override;

 private:
  Device device_;
  const FaultBox& faults_;
  Owned<cudaStream_t, cudaStreamDestroy> stream_;
};

class CudaEvent : public Event {
 public:
  cudaEvent_t get() const { return event_.get(); }

  void record(Stream& stream) override;
  bool has_happened() const override;
  void synchronize() override;
  double milliseconds_until(const Event& end) const override;

 private:
  /// Made on first use, on the device of that stream.
  OwnedEvent event_;
  const CudaStream* stream_ = nullptr;
};

}  // namespace mezzo::cuda
