#include "mezzo/core/backend.h"

#include <atomic>
#include <mutex>

#include "mezzo/core/gpu_properties.h"
#include "mezzo/core/plugin.h"

namespace mezzo {
namespace {

constexpr const char* kCudaLibrary = "libmezzo_cuda.so";

const BackendPlugin& load_cuda_plugin() {
  void* plugin = find_in_plugin(kCudaLibrary, "mezzo_cuda_plugin");
  MEZZO_CHECK(plugin, "this build of Mezzo is CPU-only");
  return *static_cast<const BackendPlugin*>(plugin);
}

class CudaDevices {
 public:
  static CudaDevices& get() {
    // Never destroyed: tensors in static variables outlive any order of destruction.
    static auto& devices = *new CudaDevices;
    return devices;
  }

  int count() const { return static_cast<int>(backends_.size()); }

  void check_exists(int index) const {
    MEZZO_CHECK(count() > 0, "CUDA is not available: ", why_none_);
    MEZZO_CHECK(index >= 0 && index < count(), "there is no device cuda:", index,
                "; this machine has ", count());
  }

  Backend& at(int index) {
    check_exists(index);
    if (Backend* existing = backends_[index].load()) return *existing;
    const std::scoped_lock lock(mutex_);
    if (backends_[index] == nullptr) backends_[index] = plugin_->create(index);
    return *backends_[index];
  }

 private:
  CudaDevices() {
    try {
      plugin_ = &load_cuda_plugin();
      backends_ = std::vector<std::atomic<Backend*>>(plugin_->device_count());
    } catch (const Error& error) {
      why_none_ = error.what();
    }
  }

  const BackendPlugin* plugin_ = nullptr;
  std::string why_none_ = "no GPU was found";
  std::vector<std::atomic<Backend*>> backends_;
  std::mutex mutex_;
};

}  // namespace

int64_t Backend::free_memory() { fail(name(), " does not count its free memory"); }
Stream& Backend::new_stream() { fail(name(), " has no streams"); }
std::unique_ptr<Event> Backend::new_event() { fail(name(), " has no events"); }
Stream& Backend::default_stream() { return new_stream(); }
Stream& Backend::current_stream() { return new_stream(); }
void Backend::set_current_stream(Stream& /*stream*/) { new_stream(); }
PinnedAllocator& Backend::pinned_allocator() { fail(name(), " has no pinned memory"); }

Backend& backend(Device device) {
  return device.is_cpu() ? cpu_backend() : CudaDevices::get().at(device.index);
}

GpuProperties gpu_properties(Device device) {
  MEZZO_CHECK_AS(ValueError, device.is_cuda(), "expected a GPU, but got ", device);
  CudaDevices::get().check_exists(device.index);
  using Describe = void (*)(Device, GpuProperties&);
  GpuProperties properties;
  reinterpret_cast<Describe>(find_in_plugin(kCudaLibrary, "mezzo_describe_gpu"))(device,
                                                                                 properties);
  return properties;
}

int device_count(DeviceType type) {
  return type == DeviceType::kCPU ? 1 : CudaDevices::get().count();
}

}  // namespace mezzo
