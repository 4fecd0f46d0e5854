#pragma once

#include <condition_variable>
#include <deque>
#include <future>
#include <thread>

#include "mezzo/core/owning_process.h"
#include "mezzo/core/tensor.h"

namespace mezzo::data {

/// Threads that make batches, which come back in the order in which they were asked for.
class Workers {
 public:
  /// With no threads, a batch is made when it is taken.
  explicit Workers(int64_t count);

  void request(std::function<Tensors()> make);
  int64_t pending() const { return std::ssize(results_); }
  /// The oldest request's batch. Raises what making it raised.
  Tensors take();
  /// Drops all requests, and waits for those that have begun.
  void cancel();

 private:
  void serve(const std::stop_token& stop);
  void check_process() const;

  OwningProcess owner_;
  std::mutex mutex_;
  std::condition_variable_any has_work_;
  std::deque<std::packaged_task<Tensors()>> waiting_;
  std::deque<std::future<Tensors>> results_;
  /// Last, so that they end before the rest is destroyed.
  std::vector<std::jthread> threads_;
};

}  // namespace mezzo::data
