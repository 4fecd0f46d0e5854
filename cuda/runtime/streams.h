#pragma once

#include <mutex>
#include <set>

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
  /// From now on raises the errors of `source` too, as this GPU has taken results from that one.
  void follow(const FaultBox& source) const;

 private:
  void raise_own() const;

  Device device_;
  FaultLog log_{};
  mutable std::mutex taking_, following_;
  mutable std::set<const FaultBox*> sources_;
};

/// In CUDA's numbers: the blocks of a lower one start first. Other ranks wait for a collective.
enum class Priority : int8_t { kUsual = 0, kUrgent = -1, kCollective = -2 };

class CudaStream : public Stream {
 public:
  CudaStream(Device device, const FaultBox& faults, Priority priority = Priority::kUsual);

  cudaStream_t get() const { return stream_.get(); }
  const FaultBox& faults() const { return faults_; }
  /// The point that it has been given work up to, for `wait_for` on any stream of any GPU.
  OwnedEvent mark() const;
  void wait_for(const OwnedEvent& mark) const;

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
  /// Made on the device of the stream that it is recorded on.
  OwnedEvent event_;
  const CudaStream* stream_ = nullptr;
};

}  // namespace mezzo::cuda
