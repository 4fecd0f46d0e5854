#pragma once

#include <cstdint>
#include <functional>
#include <mutex>

namespace mezzo {

/// Some of the queues that exist, one bit for each.
using QueueSet = uint64_t;

/// Registers a queue of primitives that have not run yet. Storages carry the bits of the queues
/// that use them, so that any thread which needs one can run just the work that it waits for.
class WorkQueue {
 public:
  /// `run` empties the queue. It is called with the queue locked, on any thread.
  explicit WorkQueue(std::function<void()> run);
  WorkQueue(const WorkQueue&) = delete;
  WorkQueue& operator=(const WorkQueue&) = delete;
  ~WorkQueue();

  /// Empty if all the bits are taken. Such a queue must stay empty.
  QueueSet bit() const { return bit_; }
  std::unique_lock<std::recursive_mutex> lock() const;

 private:
  QueueSet bit_ = 0;
};

void run_queues(QueueSet queues);

/// While one lives, this thread runs primitives whose turn has come: it neither queues work nor
/// waits for any.
class BackendScope {
 public:
  BackendScope();
  BackendScope(const BackendScope&) = delete;
  BackendScope& operator=(const BackendScope&) = delete;
  ~BackendScope();

  static bool is_open();

 private:
  bool was_open_;
};

}  // namespace mezzo
