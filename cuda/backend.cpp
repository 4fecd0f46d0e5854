#include "mezzo/core/backend.h"

#include <iomanip>

#include "mezzo/core/gpu_properties.h"
#include "mezzo/core/origin.h"
#include "mezzo/core/recorder.h"
#include "mezzo/cuda/jit/sizes.h"
#include "mezzo/cuda/primitives.h"
#include "mezzo/cuda/run_any.h"
#include "mezzo/cuda/runtime/compiled_step.h"
#include "mezzo/cuda/runtime/pinned_pool.h"

namespace mezzo::cuda {
namespace {

class CudaBackend : public Backend {
 public:
  explicit CudaBackend(int index) : gpu_(index) {}

  Gpu& gpu() { return gpu_; }
  std::string name() const override { return gpu_.properties().name; }

  void* allocate(int64_t bytes) override {
    return gpu_.allocator().allocate(bytes, gpu_.stream().get());
  }
  void release(void* data) noexcept override { gpu_.allocator().release(data); }
  MemoryStats memory_stats() const override { return gpu_.allocator().stats(); }
  void reset_peak_memory() override { gpu_.allocator().reset_peak(); }
  void empty_cache() override {
    const GpuLock lock(gpu_);
    gpu_.allocator().empty_cache();
    PinnedPool::get().empty_cache();
  }
  int64_t free_memory() override {
    const GpuLock lock(gpu_);
    size_t free = 0, total = 0;
    check(cudaMemGetInfo(&free, &total), "count its free memory");
    return static_cast<int64_t>(free);
  }

  void run(const Primitive& primitive) override {
    const GpuLock lock(gpu_);
    if (gpu_.has_several_streams() && !gpu_.is_recording()) {
      Storages storages(gpu_.device());
      storages.add(primitive);
      storages.note_use(gpu_);
    }
    run_any(gpu_, primitive);
  }

  std::unique_ptr<Executable> compile(Schedule schedule) override {
    const GpuLock lock(gpu_);
    return std::make_unique<CompiledStep>(gpu_, std::move(schedule));
  }

  void synchronize() override {
    forbid_skipping("waits for the GPU");
    run_queued_work();
    const ActivityScope activity(Activity::kWaiting, "synchronize");
    const GpuLock lock(gpu_);
    check(cudaDeviceSynchronize(), "finish its work");
    gpu_.faults().raise_if_any();
  }

  int64_t row_multiple(DType dtype) const override { return kWidestAccess / size_of(dtype); }
  int64_t reserve_bytes(const prim::RecurrentStack& stack) override {
    const Recorder::Scope unrecorded(nullptr);
    const BackendScope in_backend;
    const GpuLock lock(gpu_);
    return cuda::reserve_bytes(gpu_, stack);
  }

  bool rounds_weight_gradient(const prim::Convolution& convolution) override {
    const Recorder::Scope unrecorded(nullptr);
    const BackendScope in_backend;
    const GpuLock lock(gpu_);
    return cuda::rounds_weight_gradient(gpu_, convolution);
  }
  bool runs_linear_losses() const override { return gpu_.architecture() == 90; }

  Stream& new_stream() override {
    gpu_.note_several_streams();
    return gpu_.new_stream();
  }
  std::unique_ptr<Event> new_event() override { return std::make_unique<CudaEvent>(); }
  Stream& default_stream() override { return gpu_.default_stream(); }
  Stream& current_stream() override { return gpu_.stream(); }
  void set_current_stream(Stream& stream) override {
    MEZZO_CHECK(stream.device() == gpu_.device(), "a stream of ", stream.device(),
                " cannot run the work of ", gpu_.device());
    forbid_skipping("changes streams");
    gpu_.set_stream(static_cast<CudaStream&>(stream));
  }
  PinnedAllocator& pinned_allocator() override { return PinnedPool::get(); }

  void order_before(uintptr_t foreign_stream) override {
    const GpuLock lock(gpu_);
    CudaEvent queued;
    queued.record(gpu_.stream());
    check(cudaStreamWaitEvent(reinterpret_cast<cudaStream_t>(foreign_stream), queued.get()),
          "order another library's stream");
  }
  void drain() noexcept override {
    const GpuLock lock(gpu_);
    cudaDeviceSynchronize();
  }

 private:
  mutable Gpu gpu_;
};

int count_devices() {
  int driver = 0;
  cudaDriverGetVersion(&driver);
  MEZZO_CHECK(driver > 0, "no NVIDIA driver is installed");
  return apparent_devices();
}

}  // namespace

Gpu& gpu_of(Device device) { return static_cast<CudaBackend&>(backend(device)).gpu(); }

}  // namespace mezzo::cuda

extern "C" void mezzo_describe_gpu(mezzo::Device device, mezzo::GpuProperties& properties) {
  const cudaDeviceProp card = mezzo::cuda::properties_of(device);
  std::ostringstream uuid;
  for (const char byte : card.uuid.bytes)
    uuid << std::hex << std::setfill('0') << std::setw(2) << int{static_cast<uint8_t>(byte)};
  properties = {card.name,
                uuid.str(),
                card.major,
                card.minor,
                card.multiProcessorCount,
                card.maxThreadsPerMultiProcessor,
                card.warpSize,
                static_cast<int64_t>(card.totalGlobalMem),
                card.l2CacheSize,
                static_cast<int64_t>(card.sharedMemPerBlockOptin)};
}

extern "C" const mezzo::BackendPlugin mezzo_cuda_plugin{
    mezzo::cuda::count_devices,
    [](int index) -> mezzo::Backend* { return new mezzo::cuda::CudaBackend(index); }};
