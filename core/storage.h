#pragma once

#include <atomic>
#include <cstddef>
#include <memory>

#include "mezzo/core/device.h"

namespace mezzo {

/// A run of bytes on one device, shared by a tensor and all its views.
class Storage {
 public:
  /// Allocates from the device's cache.
  Storage(Device device, int64_t bytes);
  /// Borrows memory that `owner` keeps alive.
  Storage(Device device, int64_t bytes, void* data, std::shared_ptr<void> owner);
  Storage(const Storage&) = delete;
  Storage& operator=(const Storage&) = delete;
  ~Storage();

  std::byte* data() const { return data_; }
  int64_t bytes() const { return bytes_; }
  Device device() const { return device_; }

  /// Unique in the process; a later storage has a larger id.
  uint64_t id() const { return id_; }
  static uint64_t next_id();

  /// Counts writes through any view. Saved tensors and 16-bit copies notice a change by it.
  uint64_t version() const { return version_.load(std::memory_order_relaxed); }
  void bump_version() { version_.fetch_add(1, std::memory_order_relaxed); }

  /// Whether code outside Mezzo can reach the memory, and so write it without a new version.
  bool is_exposed() const { return exposed_; }
  void expose() { exposed_ = true; }

  /// Whether this is the copy that `view` makes where strides allow no view. A write to it would
  /// miss the tensor that it stands for, so dispatch refuses one.
  bool is_sealed() const { return sealed_; }
  void seal(const std::shared_ptr<Storage>& original);
  /// Raises for a sealed copy whose original has been written since.
  void check_not_stale() const;

  /// Gives memory to a borrowing storage that was made without any.
  void bind(void* data, std::shared_ptr<void> owner);

 private:
  std::byte* data_ = nullptr;
  int64_t bytes_;
  Device device_;
  uint64_t id_;
  std::atomic<uint64_t> version_ = 0;
  std::shared_ptr<void> owner_;
  bool allocated_ = false;
  bool exposed_ = false;
  bool sealed_ = false;
  std::weak_ptr<Storage> original_;
  uint64_t original_version_ = 0;
};

}  // namespace mezzo
