#pragma once

#include <mutex>

#include "mezzo/core/block_pool.h"

namespace mezzo {

/// The base of an allocator: its statistics, and the lock that guards them and its pools.
class MemoryAccount {
 public:
  MemoryStats stats() const {
    const std::scoped_lock lock(mutex_);
    return stats_;
  }
  void reset_peak() {
    const std::scoped_lock lock(mutex_);
    stats_.peak = stats_.allocated;
    stats_.peak_reserved = stats_.reserved;
  }

 protected:
  mutable std::mutex mutex_;
  MemoryStats stats_;
};

}  // namespace mezzo
