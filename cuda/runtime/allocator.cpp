#include "mezzo/cuda/runtime/allocator.h"

#include <algorithm>

#include "mezzo/core/error.h"
#include "mezzo/core/shape.h"

namespace mezzo::cuda {

void* Allocator::allocate(int64_t bytes, cudaStream_t stream) {
  bytes = BlockPool::block_size_for(bytes);
  const std::scoped_lock lock(mutex_);
  if (!waiting_.empty()) collect_waiting();
  BlockPool& pool = pools_[stream];
  std::optional<uintptr_t> address;
  // A graph keeps whole segments, so it gets no room to spare.
  constexpr int64_t kPage = 2 << 20;
  const int64_t usual = BlockPool::segment_size_for(bytes);
  while (!(address = pool.take(bytes)))
    add_segment(pool,
                recording_.contains(stream) ? std::min(usual, round_up(bytes, kPage)) : usual);
  void* data = reinterpret_cast<void*>(*address);
  in_use_.emplace(data, Block{bytes, stream, {}});
  stats_.add_allocated(bytes);
  return data;
}

void Allocator::add_segment(BlockPool& pool, int64_t bytes) {
  const DeviceScope scope(device_);
  void* segment = nullptr;
  cudaError_t status = cudaMalloc(&segment, bytes);
  if (status == cudaErrorMemoryAllocation) {
    cudaGetLastError();
    free_unused_segments();
    status = cudaMalloc(&segment, bytes);
  }
  if (status == cudaErrorMemoryAllocation) {
    cudaGetLastError();
    size_t free = 0, total = 0;
    cudaMemGetInfo(&free, &total);
    fail<OutOfMemoryError>("out of memory on ", device_, ": ", format_bytes(bytes), " are needed, ",
                           format_bytes(static_cast<int64_t>(free)), " of ",
                           format_bytes(static_cast<int64_t>(total)),
                           " are free, and tensors hold ", format_bytes(stats_.allocated));
  }
  check(status, "allocate memory");
  pool.add_segment(reinterpret_cast<uintptr_t>(segment), bytes);
  stats_.add_reserved(bytes);
}

void Allocator::release(void* data) noexcept {
  const std::scoped_lock lock(mutex_);
  const Block block = std::move(in_use_.extract(data).mapped());
  if (block.other_users.empty()) {
    give_back(data, block.home);
    return;
  }
  const DeviceScope scope(device_);
  Waiting& waiting = waiting_.emplace_back(Waiting{data, block.home, {}});
  for (cudaStream_t stream : block.other_users) {
    // This fails only while the process exits, when nothing will reuse the block.
    cudaEvent_t event = nullptr;
    if (cudaEventCreateWithFlags(&event, cudaEventDisableTiming) != cudaSuccess) return;
    waiting.events.emplace_back().reset(event);
    cudaEventRecord(event, stream);
  }
}

void Allocator::note_use(void* data, cudaStream_t stream) {
  const std::scoped_lock lock(mutex_);
  Block* block = block_around(data);
  if (block == nullptr || block->home == stream) return;
  std::vector<cudaStream_t>& users = block->other_users;
  if (std::find(users.begin(), users.end(), stream) == users.end()) users.push_back(stream);
}

void Allocator::order_after_other_users(const std::set<void*>& addresses, cudaStream_t stream) {
  const std::scoped_lock lock(mutex_);
  std::set<cudaStream_t> others;
  for (void* data : addresses) {
    Block* block = block_around(data);
    if (block == nullptr) continue;
    others.insert(block->other_users.begin(), block->other_users.end());
    block->other_users.clear();
  }
  others.erase(stream);
  for (cudaStream_t other : others) {
    const auto event = OwnedEvent::make(cudaEventCreateWithFlags, cudaEventDisableTiming);
    check(cudaEventRecord(event.get(), other), "mark a stream");
    check(cudaStreamWaitEvent(stream, event.get()), "order a graph after another stream");
  }
}

Allocator::Block* Allocator::block_around(void* data) {
  auto found = in_use_.upper_bound(data);
  if (found == in_use_.begin()) return nullptr;
  --found;
  const bool is_inside = data < static_cast<std::byte*>(found->first) + found->second.bytes;
  return is_inside ? &found->second : nullptr;
}

void Allocator::give_back(void* data, cudaStream_t home) {
  stats_.allocated -= pools_[home].give_back(reinterpret_cast<uintptr_t>(data));
  if (!BlockPool::caching_enabled()) free_unused_segments();
}

void Allocator::collect_waiting() {
  const DeviceScope scope(device_);
  std::erase_if(waiting_, [&](const Waiting& waiting) {
    for (const OwnedEvent& event : waiting.events) {
      if (cudaEventQuery(event.get()) != cudaSuccess) return false;
    }
    give_back(waiting.data, waiting.home);
    return true;
  });
}

void Allocator::free_unused_segments() {
  const DeviceScope scope(device_);
  for (auto& [stream, pool] : pools_) {
    if (recording_.contains(stream)) continue;
    for (const auto& [address, bytes] : pool.remove_free_segments()) {
      cudaFree(reinterpret_cast<void*>(address));
      stats_.reserved -= bytes;
    }
  }
}

Allocator::Reserve::~Reserve() {
  const DeviceScope scope(allocator_.device_);
  const std::scoped_lock lock(allocator_.mutex_);
  for (const auto& [address, bytes] : segments_) {
    cudaFree(reinterpret_cast<void*>(address));
    allocator_.stats_.allocated -= bytes;
    allocator_.stats_.reserved -= bytes;
  }
}

void Allocator::Reserve::lend_to(cudaStream_t stream) {
  const std::scoped_lock lock(allocator_.mutex_);
  allocator_.recording_.insert(stream);
  for (const auto& [address, bytes] : std::exchange(segments_, {})) {
    allocator_.pools_[stream].add_segment(address, bytes);
    allocator_.stats_.allocated -= bytes;
  }
}

void Allocator::Reserve::take_from(cudaStream_t stream) {
  const std::scoped_lock lock(allocator_.mutex_);
  allocator_.recording_.erase(stream);
  segments_ = allocator_.pools_[stream].remove_free_segments();
  for (const auto& segment : segments_) allocator_.stats_.add_allocated(segment.second);
}

void Allocator::empty_cache() {
  const std::scoped_lock lock(mutex_);
  collect_waiting();
  free_unused_segments();
}

}  // namespace mezzo::cuda
