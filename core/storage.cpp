#include "mezzo/core/storage.h"

#include "mezzo/core/backend.h"

namespace mezzo {
namespace {

std::atomic<uint64_t> storage_count = 0;

}  // namespace

Storage::Storage(Device device, int64_t bytes) : Storage(device, bytes, nullptr, nullptr) {
  Backend& owner = backend(device);
  if (bytes == 0) return;
  data_ = static_cast<std::byte*>(owner.allocate(bytes));
  allocated_ = true;
}

Storage::Storage(Device device, int64_t bytes, void* data, std::shared_ptr<void> owner)
    : data_(static_cast<std::byte*>(data)),
      bytes_(bytes),
      device_(device),
      id_(storage_count.fetch_add(1, std::memory_order_relaxed)),
      owner_(std::move(owner)) {}

Storage::~Storage() {
  if (allocated_) backend(device_).release(data_);
}

uint64_t Storage::next_id() { return storage_count.load(std::memory_order_relaxed); }

void Storage::seal(const std::shared_ptr<Storage>& original) {
  sealed_ = true;
  original_ = original;
  original_version_ = original->version();
}

void Storage::check_not_stale() const {
  const std::shared_ptr<Storage> original = sealed_ ? original_.lock() : nullptr;
  MEZZO_CHECK(!original || original->version() == original_version_,
              "a tensor is out of date: `view` had to copy it, as the strides of its base allowed "
              "no view, and the base has been written since; use reshape to keep the old values");
}

void Storage::bind(void* data, std::shared_ptr<void> owner) {
  data_ = static_cast<std::byte*>(data);
  owner_ = std::move(owner);
}

}  // namespace mezzo
