#include "mezzo/cpu/allocator.h"

#include <pthread.h>

#include <cstdlib>

#include "mezzo/core/error.h"
#include "mezzo/core/shape.h"

namespace mezzo::cpu {

Allocator::Allocator() {
  // Holding the lock across a fork gives the child a consistent pool. There is one allocator.
  static std::mutex* const lock = &mutex_;
  const auto unlock = [] { lock->unlock(); };
  pthread_atfork([] { lock->lock(); }, unlock, unlock);
}

void* Allocator::allocate(int64_t bytes) {
  bytes = BlockPool::block_size_for(bytes);
  const std::scoped_lock lock(mutex_);
  std::optional<uintptr_t> address;
  while (!(address = pool_.take(bytes))) add_segment(BlockPool::segment_size_for(bytes));
  stats_.add_allocated(bytes);
  return reinterpret_cast<void*>(*address);
}

void Allocator::add_segment(int64_t bytes) {
  // Sizes that keep growing would otherwise leave a trail of segments that are too small.
  if (stats_.reserved > 2 * stats_.peak) release_free_segments();
  void* segment = nullptr;
  if (posix_memalign(&segment, BlockPool::kAlignment, bytes) != 0) release_free_segments();
  if (segment == nullptr && posix_memalign(&segment, BlockPool::kAlignment, bytes) != 0) {
    fail<OutOfMemoryError>("out of memory on cpu: ", format_bytes(bytes),
                           " are needed, and tensors hold ", format_bytes(stats_.allocated));
  }
  pool_.add_segment(reinterpret_cast<uintptr_t>(segment), bytes);
  stats_.add_reserved(bytes);
}

void Allocator::release(void* data) noexcept {
  const std::scoped_lock lock(mutex_);
  stats_.allocated -= pool_.give_back(reinterpret_cast<uintptr_t>(data));
  if (!BlockPool::caching_enabled()) release_free_segments();
}

void Allocator::release_free_segments() {
  for (const auto& [address, bytes] : pool_.remove_free_segments()) {
    std::free(reinterpret_cast<void*>(address));
    stats_.reserved -= bytes;
  }
}

void Allocator::empty_cache() {
  const std::scoped_lock lock(mutex_);
  release_free_segments();
}

}  // namespace mezzo::cpu
