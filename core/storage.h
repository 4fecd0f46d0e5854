#pragma once

#include <atomic>
#include <cstddef>
#include <memory>

#include "mezzo/core/device.h"
#include "mezzo/core/work_queue.h"

namespace mezzo {

/// A run of bytes on one device, shared by a tensor and all its views.
class Storage {
 public:
  enum Later : uint8_t { kLater };

  /// Allocates from the device's cache; while work is being queued, only once the memory is needed.
  Storage(Device device, int64_t bytes);
  Storage(Device device, int64_t bytes, Later /*tag*/);
  /// Borrows memory that `owner` keeps alive.
  Storage(Device device, int64_t bytes, void* data, std::shared_ptr<void> owner);
  Storage(const Storage&) = delete;
  Storage& operator=(const Storage&) = delete;
  ~Storage();

  /// Outside a backend, this first runs any queued work that uses the memory.
  std::byte* data() const {
    if (users_.load(std::memory_order_acquire) != 0 || lacks_memory()) settle();
    return data_;
  }
  int64_t bytes() const { return bytes_; }
  Device device() const { return device_; }

  /// Unique in the process; a later storage has a larger id.
  uint64_t id() const { return id_; }
  static uint64_t next_id();

  /// Counts writes through any view. Saved tensors and 16-bit copies notice a change by it.
  uint64_t version() const { return version_.load(std::memory_order_relaxed); }
  /// Leaves out the writes through tensors that are `unchecked`.
  uint64_t checked_version() const {
    return version() - unchecked_.load(std::memory_order_relaxed);
  }
  void bump_version(bool is_unchecked = false) {
    version_.fetch_add(1, std::memory_order_relaxed);
    if (is_unchecked) unchecked_.fetch_add(1, std::memory_order_relaxed);
  }

  /// Whether code outside Mezzo can reach the memory, and so write it without a new version.
  bool is_exposed() const { return exposed_; }
  void expose();
  /// Notes that a caller has a pointer to the elements, which it may use at any later time.
  void note_pointer();
  /// Whether work on it cannot be queued, as the host might not wait for it.
  bool is_reachable() const { return exposed_ || is_pointed_at_.load(std::memory_order_relaxed); }

  /// Whether this is the copy that `view` makes where strides allow no view. A write to it would
  /// miss the tensor that it stands for, so dispatch refuses one.
  bool is_sealed() const { return sealed_; }
  void seal(const std::shared_ptr<Storage>& original);
  /// Raises for a sealed copy whose original has been written since.
  void check_not_stale() const;

  bool lacks_memory() const { return lacks_memory_.load(std::memory_order_acquire); }
  /// Takes memory from the device's cache, if it lacks any.
  void allocate() const;
  /// Gives memory to a storage that borrows, or that lacks any.
  void bind(void* data, std::shared_ptr<void> owner);

  /// The queues whose work has to run before the memory is read, or written.
  QueueSet queues_before(bool is_write) const {
    return (is_write ? users_ : writers_).load(std::memory_order_acquire);
  }
  void mark_queued(QueueSet queue, bool is_write);
  void clear_queued(QueueSet queue);

 private:
  void settle() const;

  mutable std::byte* data_ = nullptr;
  int64_t bytes_;
  Device device_;
  uint64_t id_;
  std::atomic<uint64_t> version_ = 0, unchecked_ = 0;
  std::shared_ptr<void> owner_;
  std::atomic<QueueSet> users_ = 0, writers_ = 0;
  mutable std::atomic<bool> lacks_memory_ = false;
  mutable bool allocated_ = false;
  std::atomic<bool> is_pointed_at_ = false;
  bool exposed_ = false;
  bool sealed_ = false;
  std::weak_ptr<Storage> original_;
  uint64_t original_version_ = 0;
};

}  // namespace mezzo
