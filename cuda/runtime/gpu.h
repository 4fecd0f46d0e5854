#pragma once

#include <atomic>
#include <deque>
#include <mutex>
#include <typeindex>
#include <unordered_map>

#include "mezzo/cuda/jit/launcher.h"
#include "mezzo/cuda/runtime/allocator.h"
#include "mezzo/cuda/runtime/streams.h"

namespace mezzo::cuda {

/// The resources of one GPU, for the code that runs primitives on it.
class Gpu : public Launcher {
 public:
  explicit Gpu(int index);

  Device device() const { return device_; }
  const cudaDeviceProp& properties() const { return properties_; }
  Allocator& allocator() { return allocator_; }
  const FaultBox& faults() const { return faults_; }

  CudaStream& default_stream() const { return *default_stream_; }
  /// This thread's stream.
  CudaStream& stream() const;
  void set_stream(CudaStream& stream) const;
  CudaStream& new_stream(Priority priority = Priority::kUsual);
  /// Until a user makes a stream, no block can be used away from its own.
  bool has_several_streams() const { return several_streams_; }
  void note_several_streams() { several_streams_ = true; }
  /// Those on which graphs are recorded, one for each parallel branch.
  CudaStream& recording_stream(size_t branch);
  /// Whether this thread's stream is one of them.
  bool is_recording() const;
  /// Exchanges the counters of `stream`, so that a graph can own those that it records.
  void swap_counters(const CudaStream& stream, std::shared_ptr<void>& others) {
    counters_[&stream].swap(others);
  }

  void launch(const KernelKey& key, const std::function<KernelSource()>& source, Grid grid,
              const Arguments& arguments) override;
  int multiprocessors() const override { return properties_.multiProcessorCount; }
  int architecture() const override { return properties_.major * 10 + properties_.minor; }
  int64_t most_shared_bytes() const override {
    return static_cast<int64_t>(properties_.sharedMemPerBlockOptin);
  }
  FaultLog fault_log() const override { return faults_.log(); }
  Arguments tensor_map(const Tensor& matrix, int64_t rows) const override;
  Arguments box_map(const Tensor& x, const Shape& box, const Shape& steps) const override;
  unsigned* counters() override;

  bool has_kernel(const KernelKey& key) const { return kernels_.contains(key.bytes()); }
  void add_kernel(const KernelKey& key, const CompiledKernel& compiled);
  size_t count_kernels() const { return kernels_.size(); }

  /// Uninitialised bytes, for work that is queued before the result dies.
  Tensor scratch(size_t bytes) const {
    return empty({static_cast<int64_t>(bytes)}, kUInt8, device_);
  }

  /// Held while a primitive is queued. Library handles and caches rely on it.
  std::recursive_mutex& mutex() { return mutex_; }

  /// This GPU's one `State`, such as a library's handle and plans, made on first use.
  template <class State>
  State& state() {
    std::shared_ptr<void>& entry = states_[typeid(State)];
    if (!entry) entry = std::make_shared<State>();
    return *static_cast<State*>(entry.get());
  }

 private:
  struct Kernel {
    cudaKernel_t handle = nullptr;
    int64_t allowed_shared_bytes = 0;
  };

  Device device_;
  cudaDeviceProp properties_;
  Allocator allocator_;
  FaultBox faults_;
  std::deque<CudaStream> streams_;
  CudaStream *default_stream_, *setup_stream_;
  std::vector<CudaStream*> recording_streams_;
  std::unordered_map<const CudaStream*, std::shared_ptr<void>> counters_;
  std::unordered_map<std::string, Kernel> kernels_;
  std::unordered_map<std::type_index, std::shared_ptr<void>> states_;
  std::recursive_mutex mutex_;
  std::atomic<bool> several_streams_ = false;
};

Gpu& gpu_of(Device device);

/// Lets only this thread queue work on a GPU, and makes that GPU the current one.
struct GpuLock {
  explicit GpuLock(Gpu& gpu) : lock(gpu.mutex()), scope(gpu.device()) {}
  std::scoped_lock<std::recursive_mutex> lock;
  DeviceScope scope;
};

}  // namespace mezzo::cuda
