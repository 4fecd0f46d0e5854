#include "mezzo/cpu/threads.h"

#include <pthread.h>
#include <sched.h>

#include <atomic>
#include <cstdlib>
#include <mutex>
#include <thread>
#include <utility>

#include <unsupported/Eigen/CXX11/ThreadPool>

#include "mezzo/core/backend.h"

namespace mezzo {
namespace {

int default_thread_count() {
  if (const char* text = std::getenv("MEZZO_NUM_THREADS")) {
    const int64_t count = std::strtol(text, nullptr, 10);
    MEZZO_CHECK_AS(ValueError, count > 0 && count <= CPU_SETSIZE,
                   "MEZZO_NUM_THREADS must be a number from 1 to ", CPU_SETSIZE, ", but is '", text,
                   "'");
    return static_cast<int>(count);
  }
  cpu_set_t allowed;
  return sched_getaffinity(0, sizeof(allowed), &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
}

struct Workers {
  std::mutex mutex;
  std::atomic<int> threads = default_thread_count();
  std::shared_ptr<Eigen::ThreadPool> pool;
};

Workers*& workers() {
  static Workers* instance = [] {
    auto* first = new Workers;  // It may raise, and the handler must not run without it.
    // A forked child has none of the parent's threads, so it drops their pool without joining.
    pthread_atfork(nullptr, nullptr,
                   [] { workers() = new Workers{{}, workers()->threads.load()}; });
    return first;
  }();
  return instance;
}

std::shared_ptr<Eigen::ThreadPool> helpers() {
  Workers& all = *workers();
  const std::scoped_lock lock(all.mutex);
  if (!all.pool) all.pool = std::make_shared<Eigen::ThreadPool>(std::max(1, all.threads - 1));
  return all.pool;
}

thread_local bool in_parallel_region = false;

/// Shared with helpers, as one may wake only after the others have done all the work.
struct Job {
  const std::function<void(int64_t, int64_t)>* body;
  int64_t count, ranges;
  std::atomic<int64_t> next = 0, finished = 0;
  std::atomic_flag failed;
  std::exception_ptr error;

  void work() {
    const BackendScope in_backend;
    in_parallel_region = true;
    for (int64_t range = next++; range < ranges; range = next++) {
      try {
        const int64_t begin = range * count / ranges, end = (range + 1) * count / ranges;
        (*body)(begin, end);
      } catch (...) {
        if (!failed.test_and_set()) error = std::current_exception();
      }
      ++finished;
    }
    in_parallel_region = false;
  }
};

}  // namespace

int get_num_threads() { return workers()->threads; }

void set_num_threads(int count) {
  MEZZO_CHECK_AS(ValueError, count > 0 && count <= CPU_SETSIZE,
                 "set_num_threads: the count must be from 1 to ", CPU_SETSIZE, ", but is ", count);
  const std::scoped_lock lock(workers()->mutex);
  workers()->threads = count;
  workers()->pool = nullptr;
}

void cpu::parallel_for(int64_t count, int64_t grain,
                       const std::function<void(int64_t, int64_t)>& body) {
  if (count == 0) return;
  const int64_t threads = in_parallel_region ? 1 : get_num_threads();
  // Several ranges for each thread, so that a slow one does not hold up the rest.
  const int64_t ranges = std::min(count / std::max<int64_t>(grain, 1), 4 * threads);
  if (threads == 1 || ranges <= 1) {
    body(0, count);
    return;
  }
  const auto job = std::make_shared<Job>();
  job->body = &body;
  job->count = count;
  job->ranges = ranges;
  const auto pool = helpers();
  for (int64_t i = 1; i < std::min(threads, ranges); ++i) pool->Schedule([job] { job->work(); });
  job->work();
  while (job->finished < ranges) std::this_thread::yield();
  // Taken out of the job, or a helper that wakes late would be the one to free it.
  if (job->error) std::rethrow_exception(std::exchange(job->error, nullptr));
}

}  // namespace mezzo
