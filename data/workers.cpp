#include "mezzo/data/workers.h"

namespace mezzo::data {

Workers::Workers(int64_t count) {
  for (int64_t i = 0; i < count; ++i)
    threads_.emplace_back([this](const std::stop_token& stop) { serve(stop); });
}

void Workers::check_process() const {
  if (!threads_.empty()) owner_.check("a DataLoader with workers");
}

void Workers::request(std::function<Tensors()> make) {
  check_process();
  if (threads_.empty())
    return results_.push_back(std::async(std::launch::deferred, std::move(make)));
  const std::scoped_lock lock(mutex_);
  results_.push_back(waiting_.emplace_back(std::move(make)).get_future());
  has_work_.notify_one();
}

Tensors Workers::take() {
  check_process();
  std::future<Tensors> result = std::move(results_.front());
  results_.pop_front();
  return result.get();
}

void Workers::cancel() {
  check_process();
  {
    const std::scoped_lock lock(mutex_);
    waiting_.clear();
  }
  if (!threads_.empty()) {
    for (const std::future<Tensors>& result : results_) result.wait();
  }
  results_.clear();
}

void Workers::serve(const std::stop_token& stop) {
  while (!stop.stop_requested()) {
    std::unique_lock lock(mutex_);
    if (!has_work_.wait(lock, stop, [this] { return !waiting_.empty(); })) return;
    std::packaged_task<Tensors()> task = std::move(waiting_.front());
    waiting_.pop_front();
    lock.unlock();
    task();
  }
}

}  // namespace mezzo::data
