#include "mezzo/core/work_queue.h"

#include <array>
#include <atomic>
#include <bit>
#include <limits>
#include <utility>

namespace mezzo {
namespace {

struct QueueEntry {
  std::recursive_mutex mutex;
  std::function<void()> run;
};

std::atomic<QueueSet> queues_in_use = 0;
thread_local bool is_in_backend = false;

/// Entries outlive their queues, as another thread may have read a bit just before it was cleared.
QueueEntry& entry_for(QueueSet bit) {
  static auto& entries = *new std::array<QueueEntry, std::numeric_limits<QueueSet>::digits>;
  return entries[std::countr_zero(bit)];
}

}  // namespace

WorkQueue::WorkQueue(std::function<void()> run) {
  QueueSet used = queues_in_use;
  do {
    bit_ = ~used & (used + 1);
  } while (!queues_in_use.compare_exchange_weak(used, used | bit_));
  if (bit_ == 0) return;
  const auto locked = lock();
  entry_for(bit_).run = std::move(run);
}

WorkQueue::~WorkQueue() {
  if (bit_ == 0) return;
  const auto locked = lock();
  entry_for(bit_).run = nullptr;
  queues_in_use &= ~bit_;
}

std::unique_lock<std::recursive_mutex> WorkQueue::lock() const {
  if (bit_ == 0) return {};
  return std::unique_lock(entry_for(bit_).mutex);
}

void run_queues(QueueSet queues) {
  for (; queues != 0; queues &= queues - 1) {
    QueueEntry& entry = entry_for(queues);
    const std::scoped_lock lock(entry.mutex);
    if (entry.run) entry.run();
  }
}

BackendScope::BackendScope() : was_open_(std::exchange(is_in_backend, true)) {}

BackendScope::~BackendScope() { is_in_backend = was_open_; }

bool BackendScope::is_open() { return is_in_backend; }

}  // namespace mezzo
