#include "mezzo/cuda/runtime/gpu.h"

#include <cuda.h>

#include <limits>

#include "mezzo/cuda/jit/tma.h"

namespace mezzo::cuda {
namespace {

cudaDeviceProp supported_properties(Device device) {
  const cudaDeviceProp properties = properties_of(device);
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
  check(cudaLibraryLoadData(&library, compiled.binary.data(), nullptr, nullptr, 0, nullptr, nullptr,
                            0),
        "load a kernel");
  cudaKernel_t kernel = nullptr;
  check(cudaLibraryGetKernel(&kernel, library, compiled.symbol.c_str()), "find a kernel");
  return kernel;
}

/// A card that stands in for a smaller one would not refuse such a kernel itself.
void check_fits(cudaKernel_t kernel, int64_t dynamic_bytes, int64_t most_bytes) {
  cudaFuncAttributes attributes{};
  check(cudaFuncGetAttributes(&attributes, kernel), "describe a kernel");
  const int64_t bytes = dynamic_bytes + static_cast<int64_t>(attributes.sharedSizeBytes);
  MEZZO_CHECK(bytes <= most_bytes, "a kernel needs ", bytes,
              " bytes of shared memory, but this GPU has ", most_bytes);
}

}  // namespace

Gpu::Gpu(int index)
    : device_{DeviceType::kCUDA, index},
      properties_(supported_properties(device_)),
      allocator_(device_),
      faults_(device_),
      default_stream_(&streams_.emplace_back(device_, faults_)),
      setup_stream_(&streams_.emplace_back(device_, faults_)) {}

CudaStream& Gpu::stream() const {
  CudaStream* chosen = chosen_stream(device_.index);
  return chosen != nullptr ? *chosen : *default_stream_;
}

void Gpu::set_stream(CudaStream& stream) const { chosen_stream(device_.index) = &stream; }

CudaStream& Gpu::new_stream(Priority priority) {
  const std::scoped_lock lock(mutex_);
  return streams_.emplace_back(device_, faults_, priority);
}

Arguments Gpu::tensor_map(const Tensor& matrix, int64_t rows) const {
  return box_map(matrix, {rows, kPanelColumns}, {1, 1});
}

Arguments Gpu::box_map(const Tensor& x, const Shape& box, const Shape& steps) const {
  static const auto encode = [] {
    constexpr unsigned kSinceVersion = 12000;
    void* function = nullptr;
    check(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, kSinceVersion,
                                           cudaEnableDefault),
          "find TMA");
    return reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(function);
  }();
  // TMA lists the innermost dimension first, and takes no stride for it.
  std::vector<cuuint64_t> sizes, strides;
  std::vector<cuuint32_t> spans, jumps;
  for (int d = x.dim() - 1; d >= 0; --d) {
    sizes.push_back(x.size(d));
    strides.push_back(x.stride(d) * size_of(x.dtype()));
    spans.push_back(box[d] * steps[d]);
    jumps.push_back(steps[d]);
  }
  CUtensorMap map;
  const CUresult status =
      encode(&map, CU_TENSOR_MAP_DATA_TYPE_UINT16, x.dim(), x.data(), sizes.data(),
             strides.data() + 1, spans.data(), jumps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE,
             box.back() == kPanelColumns ? CU_TENSOR_MAP_SWIZZLE_128B : CU_TENSOR_MAP_SWIZZLE_64B,
             CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  MEZZO_CHECK(status == CUDA_SUCCESS, "CUDA failed to describe ", describe(x), " to TMA");
  Arguments words;
  for (const cuuint64_t word : map.opaque) words.add(word);
  return words;
}

void Gpu::add_kernel(const KernelKey& key, const CompiledKernel& compiled) {
  kernels_[key.bytes()].handle = load(compiled);
}

void Gpu::launch(const KernelKey& key, const std::function<KernelSource()>& source, Grid grid,
                 const Arguments& arguments) {
  if (grid.blocks == 0) return;
  MEZZO_CHECK(grid.blocks <= std::numeric_limits<int32_t>::max(), "a kernel would need ",
              grid.blocks, " blocks, which is more than a GPU can launch");
  Kernel& kernel = kernels_[key.bytes()];
  if (kernel.handle == nullptr) kernel.handle = load(compile(source(), architecture()));
  if (grid.shared_bytes > kernel.allowed_shared_bytes) {
    if (architecture_is_lowered())
      check_fits(kernel.handle, grid.shared_bytes, most_shared_bytes());
    check(
        cudaKernelSetAttributeForDevice(kernel.handle, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                        static_cast<int>(grid.shared_bytes), card_of(device_)),
        "configure a kernel");
    kernel.allowed_shared_bytes = grid.shared_bytes;
  }

  cudaLaunchAttribute attribute{.id = cudaLaunchAttributeIgnore};
  if (grid.cooperative) {
    attribute = {.id = cudaLaunchAttributeCooperative, .val = {.cooperative = 1}};
  } else if (grid.waits && architecture() >= 90 && is_recording()) {
    attribute = {.id = cudaLaunchAttributeProgrammaticStreamSerialization,
                 .val = {.programmaticStreamSerializationAllowed = 1}};
  }
  const cudaLaunchConfig_t config{dim3(grid.blocks, grid.layers, grid.blocks_z),
                                  dim3(grid.threads, grid.threads_y, grid.threads_z),
                                  static_cast<size_t>(grid.shared_bytes),
                                  stream().get(),
                                  &attribute,
                                  1};
  void* parameter = const_cast<int64_t*>(arguments.data());
  check(cudaLaunchKernelExC(&config, kernel.handle, &parameter), "launch a kernel");
}

unsigned* Gpu::counters() {
  std::shared_ptr<void>& counters = counters_[&stream()];
  if (!counters) {
    // Cleared on another stream, as this one may be recording.
    constexpr size_t kBytes = kCounters * sizeof(unsigned);
    void* data = nullptr;
    check(cudaMalloc(&data, kBytes), "allocate counters");
    counters = {data, [device = device_](void* owned) {
                  const DeviceScope scope(device);
                  cudaFree(owned);  // Waits for a graph that is still running.
                }};
    check(cudaMemsetAsync(data, 0, kBytes, setup_stream_->get()), "clear counters");
    check(cudaStreamSynchronize(setup_stream_->get()), "clear counters");
  }
  return static_cast<unsigned*>(counters.get());
}

CudaStream& Gpu::recording_stream(size_t branch) {
  while (recording_streams_.size() <= branch) recording_streams_.push_back(&new_stream());
  return *recording_streams_[branch];
}

bool Gpu::is_recording() const {
  return std::find(recording_streams_.begin(), recording_streams_.end(), &stream()) !=
         recording_streams_.end();
}

}  // namespace mezzo::cuda
