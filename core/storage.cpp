#include "mezzo/core/storage.h"

#include "mezzo/core/backend.h"
#include "mezzo/core/recorder.h"

namespace mezzo {
namespace {

std::atomic<uint64_t> storage_count = 0;

}  // namespace

Storage::Storage(Device device, int64_t bytes) : Storage(device, bytes, nullptr, nullptr) {
  Backend& owner = backend(device);
  if (Recorder::current() != nullptr) {
    lacks_memory_.store(true, std::memory_order_relaxed);
  } else if (bytes > 0) {
    data_ = static_cast<std::byte*>(owner.allocate(bytes));
    allocated_ = true;
  }
}

Storage::Storage(Device device, int64_t bytes, Later /*tag*/)
    : Storage(device, bytes, nullptr, nullptr) {
  lacks_memory_.store(true, std::memory_order_relaxed);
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
  lacks_memory_.store(false, std::memory_order_release);
}

void Storage::allocate() const {
  if (!lacks_memory()) return;
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  if (!lacks_memory()) return;
  if (bytes_ > 0) data_ = static_cast<std::byte*>(backend(device_).allocate(bytes_));
  allocated_ = bytes_ > 0;
  lacks_memory_.store(false, std::memory_order_release);
}

void Storage::settle() const {
  if (BackendScope::is_open()) return;
  forbid_skipping("uses a tensor's memory on the host");
  run_queues(users_);
  allocate();
}

void Storage::expose() {
  data();
  exposed_ = true;
}

void Storage::note_pointer() {
  // A GPU's pointers go to kernels, which are launched as soon as the pointer is taken.
  if (device_.is_cpu() && !BackendScope::is_open()) is_pointed_at_ = true;
}

void Storage::mark_queued(QueueSet queue, bool is_write) {
  if ((users_.load(std::memory_order_relaxed) & queue) == 0) users_ |= queue;
  if (is_write && (writers_.load(std::memory_order_relaxed) & queue) == 0) writers_ |= queue;
}

void Storage::clear_queued(QueueSet queue) {
  writers_ &= ~queue;
  users_ &= ~queue;
}

}  // namespace mezzo
