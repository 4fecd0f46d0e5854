#include "mezzo/cuda/tuner.h"

#include <chrono>
#include <limits>

#include "mezzo/cuda/disk_cache.h"
#include "mezzo/cuda/own_kernels.h"

namespace mezzo::cuda {
namespace {

struct Budget {
  std::chrono::duration<double> left = std::chrono::seconds(30);
};

double milliseconds_each(Gpu& gpu, int repeats, const std::function<void()>& run) {
  // Behind a busy stream the launches queue up, so the host's speed is not what is measured.
  constexpr int64_t kCyclesPerLaunch = 30'000;
  spin(gpu, kCyclesPerLaunch * (repeats + 1));
  CudaEvent start, end;
  start.record(gpu.stream());
  for (int i = 0; i < repeats; ++i) run();
  end.record(gpu.stream());
  check(cudaEventSynchronize(end.get()), "time a kernel");
  return start.milliseconds_until(end) / repeats;
}

size_t time_candidates(Gpu& gpu, size_t count, const std::function<void(size_t)>& run) {
  // A later candidate must win clearly, so that noise does not overrule the library's order.
  constexpr double kClearWin = 0.98, kHopeless = 1.5, kMillisecondsToSample = 0.3,
                   kLongestPause = 10;
  constexpr int kSamples = 3;
  size_t best = 0;
  double best_time = std::numeric_limits<double>::infinity();
  for (size_t candidate = 0; candidate < count; ++candidate) {
    const auto run_once = [&] { run(candidate); };
    try {
      run_once();
    } catch (const Error&) {
      continue;
    }
    double time = milliseconds_each(gpu, 1, run_once);
    // Another process may take the GPU in the middle of a sample, so the best of several counts.
    for (int sample = 0;
         sample < kSamples && time < kHopeless * best_time + (sample == 0 ? kLongestPause : 0);
         ++sample) {
      const auto repeats = static_cast<int>(std::min(4.0, kMillisecondsToSample / time) + 1);
      time = std::min(time, milliseconds_each(gpu, repeats, run_once));
    }
    if (time < kClearWin * best_time) {
      best = candidate;
      best_time = time;
    }
  }
  return best;
}

}  // namespace

size_t fastest_candidate(Gpu& gpu, const std::string& problem, size_t count,
                         const std::function<void(size_t)>& run) {
  if (count <= 1) return 0;
  const std::string key =
      concat(gpu.properties().name, ' ', gpu.multiprocessors(), ' ', problem, " of ", count);
  if (const auto saved = disk_cache::load("plans", key)) return std::stoul(*saved);

  Budget& budget = gpu.state<Budget>();
  if (budget.left.count() <= 0 || is_capturing(gpu.stream().get())) return 0;
  const auto start = std::chrono::steady_clock::now();
  const size_t best = time_candidates(gpu, count, run);
  budget.left -= std::chrono::steady_clock::now() - start;
  disk_cache::save("plans", key, std::to_string(best));
  return best;
}

}  // namespace mezzo::cuda
