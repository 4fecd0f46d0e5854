#include "mezzo/capture/record/output_pool.h"

#include "mezzo/core/shape.h"

namespace mezzo::capturing {
namespace {

int64_t block_bytes(const Storage& storage) {
  return round_up(storage.bytes(), BlockPool::kAlignment);
}

}  // namespace

/// Tensors give their blocks back from any thread, even after the pool has gone.
struct OutputPool::State {
  std::mutex mutex;
  BlockPool blocks;
  std::map<uintptr_t, Storage> segments;
  int64_t free_bytes = 0;
  bool is_closed = false;

  void shrink() {
    for (const auto& [address, bytes] : blocks.remove_free_segments()) {
      segments.erase(address);
      free_bytes -= bytes;
    }
  }

  void grow(Device device, int64_t bytes) {
    auto memory = std::make_shared<Storage>(device, bytes);
    std::byte* data = memory->data();
    const auto address = reinterpret_cast<uintptr_t>(data);
    segments.try_emplace(address, device, bytes, data, std::move(memory));
    blocks.add_segment(address, bytes);
    free_bytes += bytes;
  }
};

OutputPool::OutputPool(Device device) : device_(device), state_(std::make_shared<State>()) {}

OutputPool::~OutputPool() {
  const std::scoped_lock lock(state_->mutex);
  state_->is_closed = true;
  state_->shrink();
}

void OutputPool::bind(Storage& storage, uintptr_t address) const {
  state_->free_bytes -= block_bytes(storage);
  const auto give_back = [state = state_](void* block) {
    const std::scoped_lock lock(state->mutex);
    state->free_bytes += state->blocks.give_back(reinterpret_cast<uintptr_t>(block));
    if (state->is_closed) state->shrink();
  };
  void* data = reinterpret_cast<void*>(address);
  storage.bind(data, std::shared_ptr<void>(data, give_back));
}

bool OutputPool::lend_at(Storage& storage, std::byte* address) {
  const std::scoped_lock lock(state_->mutex);
  const auto wanted = reinterpret_cast<uintptr_t>(address);
  if (!state_->blocks.take_at(wanted, block_bytes(storage))) return false;
  bind(storage, wanted);
  return true;
}

void OutputPool::lend(std::span<Storage* const> storages) {
  const std::scoped_lock lock(state_->mutex);
  int64_t total = 0;
  for (const Storage* storage : storages) total += block_bytes(*storage);
  const int64_t free_at_first = state_->free_bytes;
  bool has_shrunk = false;
  for (Storage* storage : storages) {
    const int64_t bytes = block_bytes(*storage);
    std::optional<uintptr_t> address = state_->blocks.take(bytes);
    if (!address) {
      // Else inputs of ever larger shapes would leave the blocks of all the smaller ones behind.
      const bool is_mostly_unfit = free_at_first > total && state_->free_bytes > total;
      if (is_mostly_unfit && !std::exchange(has_shrunk, true)) state_->shrink();
      state_->grow(device_, bytes);
      address = state_->blocks.take(bytes);
    }
    bind(*storage, address.value_or(0));
  }
}

bool OutputPool::contains(const std::byte* address) const {
  const std::scoped_lock lock(state_->mutex);
  const auto after = state_->segments.upper_bound(reinterpret_cast<uintptr_t>(address));
  if (after == state_->segments.begin()) return false;
  const Storage& segment = std::prev(after)->second;
  return address < segment.data() + segment.bytes();
}

}  // namespace mezzo::capturing
