#pragma once

#include "mezzo/core/memory_account.h"

namespace mezzo::cpu {

/// Keeps freed memory, because the system would hand large blocks back as fresh pages, whose
/// faults cost more than most kernels.
class Allocator : public MemoryAccount {
 public:
  Allocator();

  void* allocate(int64_t bytes);
  void release(void* data) noexcept;
  void empty_cache();

 private:
  void add_segment(int64_t bytes);
  void release_free_segments();

  BlockPool pool_;
};

}  // namespace mezzo::cpu
