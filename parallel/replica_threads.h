#pragma once

#include <condition_variable>
#include <functional>
#include <thread>

#include "mezzo/core/owning_process.h"
#include "mezzo/core/stream.h"
#include "mezzo/core/tensor.h"

namespace mezzo::parallel {

/// Runs a function that blocks until other threads are done. Python lets go of its lock in one.
using Waiter = std::function<void(const std::function<void()>& block)>;

/// A lasting thread and stream for each replica. Replicas on one device take turns, in order, so
/// they can share tensors and draw random numbers repeatably. While a step is recorded, all do.
class ReplicaThreads {
 public:
  ReplicaThreads(const std::vector<Device>& devices, Waiter waiter);

  /// Calls `work` for each of the first `count` replicas, in the caller's modes and as each other's
  /// Peers. To the caller's streams, it is as if they had done the work. Raises the first error.
  void run(size_t count, const std::function<void(size_t replica)>& work);

 private:
  class ReplicaPeers;
  enum class State : uint8_t { kIdle, kRunnable, kAtSum };

  struct Worker {
    Device device;
    /// Null on the CPU.
    Stream *stream = nullptr, *callers_stream = nullptr;
    State state = State::kIdle;
    Tensor summand;
    bool is_cancelled = false;
    std::exception_ptr error;
  };

  void serve(size_t index, const std::stop_token& stop);
  bool has_turn(size_t index) const;
  static void begin_turn(const Worker& worker);
  void end_turn(Worker& worker, State next);
  /// Pauses a replica until the caller has added up the summands of all.
  void sum(size_t index, const Tensor& x);
  /// Returns false once all are idle.
  bool settle_sum(size_t count);

  OwningProcess owner_;
  Waiter waiter_;
  std::vector<Worker> workers_;
  std::function<void(size_t)> task_;
  bool is_recorded_ = false;
  std::mutex one_caller_, mutex_;
  std::condition_variable_any changed_;
  std::vector<std::jthread> threads_;
};

}  // namespace mezzo::parallel
