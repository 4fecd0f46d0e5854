#pragma once

#include <mutex>

#include "mezzo/core/block_pool.h"

namespace mezzo::cpu {

/// Keeps freed memory, because the system would hand large blocks back as fresh pages, whose
/// faults cost more than most kernels.
class Allocator {
 public:
  Allocator();

  void* allocate(int64_t bytes);
  void release(void* data) noexcept;
  void empty_cache();
  MemoryStats stats() const;
  void reset_peak();

 private:
  void add_segment(int64_t bytes);
  void release_free_segments();

  mutable std::mutex mutex_;
  BlockPool pool_;
  MemoryStats stats_;
};

}  // namespace mezzo::cpu
