#include "mezzo/cuda/gpu.h"

#include <limits>

namespace mezzo::cuda {
namespace {

cudaDeviceProp supported_properties(int index) {
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, index), "describe the device");
  MEZZO_CHECK(properties.major >= 8, properties.name, " has compute capability ", properties.major,
              '.', properties.minor, ", but Mezzo needs 8.0 (Ampere) or later");
  return properties;
}

CudaStream*& chosen_stream(int index) {
  thread_local std::vector<CudaStream*> streams;
  if (std::ssize(streams) <= index) streams.resize(index + 1);
  return streams[index];
}

/// Libraries stay loaded for good: graphs refer to their kernels.
cudaKernel_t load(const CompiledKernel& compiled) {
  cudaLibrary_t library = nullptr;
  check(cudaLibraryLoadData(&library, compiled.cubin.data(), nullptr, nullptr, 0, nullptr, nullptr,
                            0),
        "load a kernel");
  cudaKernel_t kernel = nullptr;
  check(cudaLibraryGetKernel(&kernel, library, compiled.symbol.c_str()), "find a kernel");
  return kernel;
}

}  // namespace

Gpu::Gpu(int index)
    : device_{DeviceType::kCUDA, index},
      properties_(supported_properties(index)),
      allocator_(device_),
      faults_(device_),
      default_stream_(&streams_.emplace_back(device_, faults_)),
      recording_stream_(&streams_.emplace_back(device_, faults_)) {}

CudaStream& Gpu::stream() const {
  CudaStream* chosen = chosen_stream(device_.index);
  return chosen != nullptr ? *chosen : *default_stream_;
}

void Gpu::set_stream(CudaStream& stream) const { chosen_stream(device_.index) = &stream; }

CudaStream& Gpu::new_stream() {
  const std::scoped_lock lock(mutex_);
  return streams_.emplace_back(device_, faults_);
}

void Gpu::launch(const KernelKey& key, const std::function<KernelSource()>& source, Grid grid,
                 const Arguments& arguments) {
  if (grid.blocks == 0) return;
  MEZZO_CHECK(grid.blocks <= std::numeric_limits<int32_t>::max(), "a kernel would need ",
              grid.blocks, " blocks, which is more than a GPU can launch");
  cudaKernel_t& kernel = kernels_[key.bytes()];
  if (kernel == nullptr)
    kernel = load(compile(source(), properties_.major * 10 + properties_.minor));
  void* parameter = const_cast<int64_t*>(arguments.data());
  check(cudaLaunchKernel(kernel, dim3(grid.blocks, grid.layers), dim3(grid.threads), &parameter, 0,
                         stream().get()),
        "launch a kernel");
}

}  // namespace mezzo::cuda
