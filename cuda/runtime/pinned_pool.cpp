#include "mezzo/cuda/runtime/pinned_pool.h"

#include "mezzo/core/current_gpu.h"

namespace mezzo::cuda {

PinnedPool& PinnedPool::get() {
  // Never destroyed: tensors in static variables outlive any order of destruction.
  static auto& pool = *new PinnedPool;
  return pool;
}

std::shared_ptr<void> PinnedPool::allocate(int64_t bytes) {
  bytes = BlockPool::block_size_for(bytes);
  const std::scoped_lock lock(mutex_);
  collect_released();
  std::optional<uintptr_t> address;
  while (!(address = pool_.take(bytes))) {
    const int64_t size = BlockPool::segment_size_for(bytes);
    // Else this would start cuda:0, even on a rank that has another GPU.
    const DeviceScope scope(current_gpu());
    void* segment = nullptr;
    const cudaError_t status = cudaHostAlloc(&segment, size, cudaHostAllocPortable);
    if (status == cudaErrorMemoryAllocation) {
      cudaGetLastError();
      fail<OutOfMemoryError>("out of memory: ", format_bytes(size), " cannot be pinned");
    }
    check(status, "pin memory");
    pool_.add_segment(reinterpret_cast<uintptr_t>(segment), size);
  }
  void* block = reinterpret_cast<void*>(*address);
  in_use_[block];
  return {block, [this](void* unused) {
            const std::scoped_lock held(mutex_);
            released_.emplace_back(unused, std::move(in_use_.extract(unused).mapped()));
          }};
}

void PinnedPool::collect_released() {
  std::erase_if(released_, [&](const auto& entry) {
    for (const auto& [stream, event] : entry.second) {
      const DeviceScope scope(stream->device());
      if (cudaEventQuery(event->get()) != cudaSuccess) return false;
    }
    pool_.give_back(reinterpret_cast<uintptr_t>(entry.first));
    return true;
  });
}

bool PinnedPool::owns(const void* block) {
  const std::scoped_lock lock(mutex_);
  return in_use_.contains(block);
}

void PinnedPool::note_upload(const void* block, const CudaStream& stream) {
  const std::scoped_lock lock(mutex_);
  const auto found = in_use_.find(block);
  if (found != in_use_.end()) found->second[&stream] = std::make_shared<OwnedEvent>(stream.mark());
}

void PinnedPool::wait_for_uploads(const void* block) {
  Uploads uploads;
  {
    const std::scoped_lock lock(mutex_);
    if (const auto found = in_use_.find(block); found != in_use_.end()) uploads = found->second;
  }
  for (const auto& [stream, event] : uploads) {
    const DeviceScope scope(stream->device());
    check(cudaEventSynchronize(event->get()), "finish an upload");
  }
}

void PinnedPool::empty_cache() {
  const std::scoped_lock lock(mutex_);
  collect_released();
  for (const auto& [address, bytes] : pool_.remove_free_segments())
    cudaFreeHost(reinterpret_cast<void*>(address));
}

}  // namespace mezzo::cuda
