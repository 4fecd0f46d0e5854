#include "mezzo/core/backend.h"

#include <set>

#include "mezzo/cuda/graph.h"
#include "mezzo/cuda/pinned_pool.h"
#include "mezzo/cuda/primitives.h"

namespace mezzo::cuda {
namespace {

using cuda::run;

bool is_page_locked(const void* data) {
  cudaPointerAttributes attributes{};
  check(cudaPointerGetAttributes(&attributes, data), "describe memory");
  return attributes.type == cudaMemoryTypeHost;
}

/// The driver stages pageable memory before it returns, but reads page-locked memory later. Mezzo's
/// own writes then wait for the upload; where others can write, the upload must be waited for now.
bool upload_must_finish(const Storage& source, cudaStream_t stream) {
  if (source.bytes() == 0) return false;
  if (source.is_exposed()) return is_page_locked(source.data());
  PinnedPool::get().note_upload(source.data(), stream);
  return false;
}

void run(Gpu& gpu, const prim::Transfer& transfer) {
  const Tensor &source = transfer.source, &target = transfer.target;
  // Between two GPUs the copy is queued on the target's stream, unseen by the source's allocator.
  const bool between_gpus = source.device().is_cuda() && target.device().is_cuda();
  if (between_gpus) backend(source.device()).current_stream().synchronize();
  if (target.device().is_cpu()) wait_for_uploads(*target.storage());
  check(cudaMemcpyAsync(target.data(), source.data(), source.numel() * size_of(source.dtype()),
                        cudaMemcpyDefault, gpu.stream().get()),
        "copy between devices");
  if (source.device().is_cuda() || upload_must_finish(*source.storage(), gpu.stream().get()))
    gpu.stream().synchronize();
}

void run_any(Gpu& gpu, const Primitive& primitive) {
  std::visit([&](const auto& specific) { run(gpu, specific); }, primitive);
}

/// The storages on one device that primitives use.
class Storages : public Fields {
 public:
  explicit Storages(Device device) : device_(device) {}

  void add(const Primitive& primitive) { visit_fields(const_cast<Primitive&>(primitive), *this); }
  void note_use(Gpu& gpu) const {
    for (void* data : found_) gpu.allocator().note_use(data, gpu.stream().get());
  }

 private:
  void on_tensor(Tensor& tensor, Access /*access*/) override {
    if (tensor.device() == device_) found_.insert(tensor.storage()->data());
  }

  Device device_;
  std::set<void*> found_;
};

/// A list of primitives as one graph, which keeps their tensors alive.
class CompiledStep {
 public:
  CompiledStep(Gpu& gpu, std::vector<Primitive> primitives)
      : primitives_(std::move(primitives)), storages_(gpu.device()), graph_(gpu, [&] {
          for (const Primitive& primitive : primitives_) {
            run_any(gpu, primitive);
            storages_.add(primitive);
          }
        }) {}

  void launch(Gpu& gpu, bool several_streams) const {
    if (several_streams) storages_.note_use(gpu);
    graph_.launch(gpu);
  }

 private:
  std::vector<Primitive> primitives_;
  Storages storages_;
  Graph graph_;
};

class CudaBackend : public Backend {
 public:
  explicit CudaBackend(int index) : gpu_(index) {}

  std::string name() const override { return gpu_.properties().name; }

  void* allocate(int64_t bytes) override {
    return gpu_.allocator().allocate(bytes, gpu_.stream().get());
  }
  void release(void* data) noexcept override { gpu_.allocator().release(data); }
  MemoryStats memory_stats() const override { return gpu_.allocator().stats(); }
  void reset_peak_memory() override { gpu_.allocator().reset_peak(); }
  void empty_cache() override {
    gpu_.allocator().empty_cache();
    PinnedPool::get().empty_cache();
  }

  void run(const Primitive& primitive) override {
    const Turn turn(gpu_);
    if (several_streams_ && &gpu_.stream() != &gpu_.recording_stream()) {
      Storages storages(gpu_.device());
      storages.add(primitive);
      storages.note_use(gpu_);
    }
    run_any(gpu_, primitive);
  }

  std::function<void()> compile(std::vector<Primitive> primitives) override {
    const Turn turn(gpu_);
    return [this, graph = std::make_shared<CompiledStep>(gpu_, std::move(primitives))] {
      const Turn replay_turn(gpu_);
      graph->launch(gpu_, several_streams_);
    };
  }

  void synchronize() override {
    const Turn turn(gpu_);
    check(cudaDeviceSynchronize(), "finish its work");
    gpu_.faults().raise_if_any();
  }

  int64_t row_multiple(DType dtype) const override { return 16 / size_of(dtype); }
  int64_t reserve_bytes(const prim::RecurrentStack& stack) override {
    const Turn turn(gpu_);
    return cuda::reserve_bytes(gpu_, stack);
  }

  Stream& new_stream() override {
    several_streams_ = true;
    return gpu_.new_stream();
  }
  std::unique_ptr<Event> new_event() override { return std::make_unique<CudaEvent>(); }
  Stream& current_stream() override { return gpu_.stream(); }
  void set_current_stream(Stream& stream) override {
    MEZZO_CHECK(stream.device() == gpu_.device(), "a stream of ", stream.device(),
                " cannot run the work of ", gpu_.device());
    gpu_.set_stream(static_cast<CudaStream&>(stream));
  }
  PinnedAllocator& pinned_allocator() override { return PinnedPool::get(); }

  void order_before(uintptr_t foreign_stream) override {
    const Turn turn(gpu_);
    CudaEvent queued;
    queued.record(gpu_.stream());
    check(cudaStreamWaitEvent(reinterpret_cast<cudaStream_t>(foreign_stream), queued.get()),
          "order another library's stream");
  }
  void drain() noexcept override {
    const Turn turn(gpu_);
    cudaDeviceSynchronize();
  }

 private:
  /// This thread's turn to queue work on the GPU.
  struct Turn {
    explicit Turn(Gpu& gpu) : lock(gpu.mutex()), scope(gpu.device()) {}
    std::scoped_lock<std::recursive_mutex> lock;
    DeviceScope scope;
  };

  mutable Gpu gpu_;

  /// Until a user makes a stream, no block can be used away from its own.
  std::atomic<bool> several_streams_ = false;
};

int count_devices() {
  int driver = 0, count = 0;
  cudaDriverGetVersion(&driver);
  MEZZO_CHECK(driver > 0, "no NVIDIA driver is installed");
  check(cudaGetDeviceCount(&count), "list the GPUs");
  return count;
}

}  // namespace
}  // namespace mezzo::cuda

extern "C" const mezzo::BackendPlugin mezzo_cuda_plugin{
    mezzo::cuda::count_devices,
    [](int index) -> mezzo::Backend* { return new mezzo::cuda::CudaBackend(index); }};
