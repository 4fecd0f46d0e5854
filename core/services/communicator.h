#pragma once

#include <chrono>
#include <functional>

#include "mezzo/core/primitives/collective.h"

namespace mezzo {

/// One rank's end of a library for collectives.
class Communicator {
 public:
  virtual ~Communicator() = default;

  /// Called by a backend only. On a device with streams, it queues the work on this thread's.
  virtual void run(const prim::Collective& collective) = 0;

  /// Whether it has no other rank.
  virtual bool is_alone() const { return false; }

  /// Starts the deadline of the work that this thread has queued.
  virtual void expect_completion() {}

  // Any thread may call these, and they never wait for the device or its driver.
  /// Raises if queued work has failed, or is overdue.
  virtual void check() {}
  /// Gives up queued work. The next wait for the device raises `reason`.
  virtual void abort(const std::string& /*reason*/) {}
};

/// How the ranks of a new communicator find each other.
struct Meeting {
  int rank = 0, size = 1;
  /// This machine's, at which the other ranks can reach it.
  std::string address;
  std::chrono::milliseconds timeout{};
  /// Publishes a value, and waits for one that some rank has published.
  std::function<void(const std::string& key, const std::string& value)> set;
  std::function<std::string(const std::string& key)> get;
  /// Raises if there is no point in waiting any longer.
  std::function<void()> check = [] {};
};

/// libmezzo_gloo.so and libmezzo_nccl.so each export one of these as `mezzo_collectives`.
struct CollectiveLibrary {
  std::shared_ptr<Communicator> (*connect)(const Meeting& meeting, Device device);
};

}  // namespace mezzo
