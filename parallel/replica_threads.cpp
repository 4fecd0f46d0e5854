#include "mezzo/parallel/replica_threads.h"

#include "mezzo/core/copy.h"
#include "mezzo/core/current_gpu.h"
#include "mezzo/core/map.h"
#include "mezzo/core/modes.h"
#include "mezzo/core/peers.h"
#include "mezzo/core/recorder.h"
#include "mezzo/core/stream_order.h"

namespace mezzo::parallel {
namespace {

thread_local std::function<void(const Tensor&)> sum_of_this_thread;

void add_up(const Tensors& summands) {
  const Tensor& total = summands[0];
  for (const Tensor& x : std::span(summands).subspan(1)) {
    MEZZO_CHECK(x.shape() == total.shape() && x.dtype() == total.dtype(),
                "DataParallel: replicas disagree on a layer's statistics: ", describe(total),
                " and ", describe(x));
    store(total,
          formula([](Expr a, Expr b) { return a + b; }, total, on_device(x, total.device())));
  }
  for (const Tensor& x : std::span(summands).subspan(1)) copy(x, total);
}

}  // namespace

/// It holds nothing, as the tape may keep it for longer than the threads live.
class ReplicaThreads::ReplicaPeers : public Peers {
  void sum(const Tensor& x) override {
    MEZZO_CHECK(sum_of_this_thread, "DataParallel: a gradient must pass through the wrapper's ",
                "outputs to reach a layer that shares statistics");
    sum_of_this_thread(x);
  }
};

ReplicaThreads::ReplicaThreads(const std::vector<Device>& devices, Waiter waiter)
    : waiter_(std::move(waiter)) {
  for (Device device : devices)
    workers_.push_back({device, device.is_cpu() ? nullptr : &backend(device).new_stream()});
  for (size_t index = 0; index < workers_.size(); ++index)
    threads_.emplace_back([this, index](const std::stop_token& stop) { serve(index, stop); });
}

void ReplicaThreads::serve(size_t index, const std::stop_token& stop) {
  Worker& worker = workers_[index];
  if (worker.stream != nullptr) backend(worker.device).set_current_stream(*worker.stream);
  if (worker.device.is_cuda()) choose_gpu_for_thread(worker.device);
  sum_of_this_thread = [this, index](const Tensor& x) { sum(index, x); };
  const Peers::Scope peers(std::make_shared<ReplicaPeers>());
  for (;;) {
    if (std::unique_lock lock(mutex_); !changed_.wait(lock, stop, [&] { return has_turn(index); }))
      return;
    try {
      begin_turn(worker);
      task_(index);
    } catch (...) {
      if (!worker.is_cancelled) worker.error = std::current_exception();
    }
    end_turn(worker, State::kIdle);
  }
}

bool ReplicaThreads::has_turn(size_t index) const {
  const auto first = std::ranges::find_if(workers_, [&](const Worker& other) {
    return other.state == State::kRunnable &&
           (is_recorded_ || other.device == workers_[index].device);
  });
  return first == workers_.begin() + static_cast<int64_t>(index);
}

void ReplicaThreads::begin_turn(const Worker& worker) {
  if (worker.stream != nullptr) order_streams(*worker.callers_stream, *worker.stream);
}

void ReplicaThreads::end_turn(Worker& worker, State next) {
  try {
    if (worker.stream != nullptr) order_streams(*worker.stream, *worker.callers_stream);
  } catch (...) {
    if (!worker.error) worker.error = std::current_exception();
  }
  const std::scoped_lock lock(mutex_);
  worker.state = next;
  changed_.notify_all();
}

void ReplicaThreads::sum(size_t index, const Tensor& x) {
  Worker& worker = workers_[index];
  worker.summand = x;
  end_turn(worker, State::kAtSum);
  waiter_([&] {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return has_turn(index); });
  });
  MEZZO_CHECK(!worker.is_cancelled, "DataParallel: another replica has failed");
  begin_turn(worker);
}

bool ReplicaThreads::settle_sum(size_t count) {
  Tensors summands;
  for (Worker& worker : workers_) {
    if (worker.state == State::kAtSum) summands.push_back(std::exchange(worker.summand, {}));
  }
  if (summands.empty()) return false;
  bool failed = std::ranges::any_of(workers_, [](const Worker& x) { return x.error != nullptr; });
  try {
    MEZZO_CHECK(failed || summands.size() == count, "DataParallel: only ", summands.size(), " of ",
                count, " replicas reached a layer that shares statistics");
    if (!failed) add_up(summands);
  } catch (...) {
    workers_[0].error = std::current_exception();
    failed = true;
  }
  const std::scoped_lock lock(mutex_);
  for (Worker& worker : workers_) {
    if (worker.state != State::kAtSum) continue;
    worker.state = State::kRunnable;
    worker.is_cancelled = failed;
  }
  return true;
}

void ReplicaThreads::run(size_t count, const std::function<void(size_t)>& work) {
  owner_.check("DataParallel");
  const std::span active = std::span(workers_).first(count);
  const auto task = [&, callers = modes(), recorder = Recorder::current()](size_t index) {
    modes() = callers;
    // Queued work runs after its replica's turn has ended, so it has to be on the caller's stream.
    std::optional<StreamScope> stream;
    if (recorder != nullptr && workers_[index].stream != nullptr)
      stream.emplace(*workers_[index].callers_stream);
    const Recorder::Scope scope(recorder);
    work(index);
  };
  std::vector<std::exception_ptr> errors;
  waiter_([&] {
    const std::scoped_lock exclusive(one_caller_);
    std::unique_lock lock(mutex_);
    task_ = task;
    is_recorded_ = Recorder::current() != nullptr;
    for (Worker& worker : active) {
      if (worker.stream != nullptr)
        worker.callers_stream = &backend(worker.device).current_stream();
      worker.state = State::kRunnable;
      worker.is_cancelled = false;
    }
    for (bool goes_on = true; goes_on; lock.lock()) {
      changed_.notify_all();
      changed_.wait(
          lock, [&] { return std::ranges::count(active, State::kRunnable, &Worker::state) == 0; });
      lock.unlock();
      goes_on = settle_sum(count);
    }
    for (Worker& worker : active) {
      if (worker.error) errors.push_back(std::exchange(worker.error, nullptr));
    }
  });
  if (!errors.empty()) std::rethrow_exception(errors[0]);
}

}  // namespace mezzo::parallel
