#pragma once

#include <span>

#include "mezzo/core/block_pool.h"
#include "mezzo/core/storage.h"

namespace mezzo::capturing {

/// Memory for what replays leave behind, such as gradients. A graph writes to fixed addresses, and
/// nothing else allocates here, so an address is free again once the tensor that had it has died.
/// All the recordings of a step share one, so a new shape takes little memory.
class OutputPool {
 public:
  explicit OutputPool(Device device);
  OutputPool(const OutputPool&) = delete;
  OutputPool& operator=(const OutputPool&) = delete;
  /// Memory that is still lent stays valid.
  ~OutputPool();

  /// Gives a storage that lacks memory the block at `address`, if that is free.
  bool lend_at(Storage& storage, std::byte* address);
  /// Gives each any block.
  void lend(std::span<Storage* const> storages);
  bool contains(const std::byte* address) const;

 private:
  struct State;

  void bind(Storage& storage, uintptr_t address) const;

  Device device_;
  std::shared_ptr<State> state_;
};

}  // namespace mezzo::capturing
