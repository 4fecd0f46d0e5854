#include "mezzo/cuda/runtime/tuner.h"

#include <chrono>
#include <cmath>
#include <iostream>
#include <limits>
#include <map>
#include <set>

#include "mezzo/core/determinism.h"
#include "mezzo/core/origin.h"
#include "mezzo/cuda/jit/disk_cache.h"
#include "mezzo/cuda/primitives.h"

namespace mezzo::cuda {
namespace {

using Clock = std::chrono::steady_clock;

/// The timing of one problem's candidates, which may have candidates of their own.
struct Contest {
  const Contest* outer = nullptr;
  double best_time = std::numeric_limits<double>::infinity();
};

struct Tuning {
  /// Tuning may take 30 s, and a twentieth of the time since: shapes that never recur cost little,
  /// and those that first appear late in a run are still timed.
  bool is_over_budget() const {
    return spent > std::chrono::seconds(30) + (Clock::now() - start) / 20;
  }

  Clock::time_point start = Clock::now();
  Clock::duration spent{};
  const Contest* contest = nullptr;
  /// Of candidates that found too little memory, or in which a library failed.
  int64_t mishaps = 0;
  std::map<std::string, std::set<std::string>> firsts_by_class;
};

class OpenContest : public Contest {
 public:
  explicit OpenContest(Tuning& tuning)
      : Contest{std::exchange(tuning.contest, this)}, tuning_(tuning) {}
  OpenContest(const OpenContest&) = delete;
  OpenContest& operator=(const OpenContest&) = delete;
  ~OpenContest() {
    tuning_.contest = outer;
    if (outer == nullptr) tuning_.spent += elapsed();
  }

  Clock::duration elapsed() const { return Clock::now() - start_; }

 private:
  Tuning& tuning_;
  Clock::time_point start_ = Clock::now();
};

double milliseconds_each(Gpu& gpu, int repeats, const std::function<void()>& run) {
  // Behind a busy stream the launches queue up, so the host's speed is not what is measured.
  constexpr int64_t kMostCyclesPerRun = 1'000'000;
  for (int64_t cycles_per_run = 30'000;; cycles_per_run *= 4) {
    spin(gpu, cycles_per_run * (repeats + 1));
    CudaEvent start, end;
    start.record(gpu.stream());
    for (int i = 0; i < repeats; ++i) run();
    end.record(gpu.stream());
    const bool was_queued = cudaEventQuery(start.get()) == cudaErrorNotReady;
    check(cudaEventSynchronize(end.get()), "time a kernel");
    const double time = start.milliseconds_until(end) / repeats;
    // The host keeps ahead of a long candidate anyway.
    constexpr double kLongMilliseconds = 0.5;
    if (was_queued || time > kLongMilliseconds || cycles_per_run > kMostCyclesPerRun) return time;
  }
}

/// Nothing if the candidate is unusable.
std::optional<double> time_candidate(Gpu& gpu, double best_time, const std::function<void()>& run) {
  constexpr double kHopeless = 1.5, kMillisecondsToSample = 0.3, kLongestPause = 10;
  constexpr int kSamples = 3;
  try {
    run();
  } catch (const OutOfMemoryError&) {
    ++gpu.state<Tuning>().mishaps;
    return std::nullopt;
  } catch (const LibraryError&) {
    ++gpu.state<Tuning>().mishaps;
    return std::nullopt;
  } catch (const Unsupported&) {
    return std::nullopt;
  }
  double time = milliseconds_each(gpu, 1, run);
  // Another process may take the GPU in the middle of a sample, so the best of several counts.
  for (int sample = 0;
       sample < kSamples && time < kHopeless * best_time + (sample == 0 ? kLongestPause : 0);
       ++sample) {
    const auto repeats = static_cast<int>(std::min(4.0, kMillisecondsToSample / time) + 1);
    time = std::min(time, milliseconds_each(gpu, repeats, run));
  }
  return time;
}

/// Writes each candidate's time to `log`.
size_t time_candidates(Gpu& gpu, Contest& contest, size_t count,
                       const std::function<void(size_t)>& run, std::ostream& log) {
  // A later candidate must win clearly, so that noise does not overrule the library's order.
  constexpr double kClearWin = 0.98;
  // How much the remaining candidates might gain on the first, and on the best of many.
  constexpr double kMostGain = 6, kLeastGain = 1.5;
  size_t best = 0;
  double timed = 0;
  for (size_t candidate = 0; candidate < count; ++candidate) {
    const bool can_win =
        contest.outer == nullptr || timed == 0 ||
        contest.best_time < std::max(kLeastGain, kMostGain / timed) * contest.outer->best_time;
    if (!can_win) throw Unsupported("this candidate cannot catch up");
    const std::optional<double> time =
        time_candidate(gpu, contest.best_time, [&] { run(candidate); });
    log << (time ? concat(' ', std::lround(*time * 1e3)) : " -");
    if (!time) continue;
    ++timed;
    if (*time < kClearWin * contest.best_time) {
      best = candidate;
      contest.best_time = *time;
    }
  }
  return best;
}

}  // namespace

bool is_in_trial(Gpu& gpu) { return gpu.state<Tuning>().contest != nullptr; }

bool is_among_first(Gpu& gpu, const std::string& size_class, size_t few,
                    const std::string& problem) {
  std::set<std::string>& firsts = gpu.state<Tuning>().firsts_by_class[size_class];
  if (firsts.size() < few) firsts.insert(problem);
  return firsts.contains(problem);
}

size_t fastest_candidate(Gpu& gpu, const std::string& problem, size_t count,
                         const std::function<void(size_t)>& run) {
  if (count <= 1 || are_deterministic_algorithms_enabled()) return 0;
  const ActivityScope activity(Activity::kPreparing, "choose a kernel");
  const std::string key = concat(gpu.properties().name, ' ', gpu.multiprocessors(), ' ',
                                 kernels_version(), ' ', problem, " of ", count);
  if (const auto saved = disk_cache::load("plans", key)) return std::stoul(*saved);

  Tuning& tuning = gpu.state<Tuning>();
  // A candidate's own choices are timed whatever the budget, or its trial would be unfair.
  if ((tuning.is_over_budget() && !is_in_trial(gpu)) || is_capturing(gpu.stream().get())) return 0;
  OpenContest contest(tuning);
  std::ostringstream times;
  const int64_t mishaps = tuning.mishaps;
  const size_t best = time_candidates(gpu, contest, count, run, times);
  if (std::getenv("MEZZO_LOG_TUNING") != nullptr) {
    std::cerr << concat(problem, ':', times.str(), " us, timed in ",
                        contest.elapsed() / std::chrono::milliseconds(1), " ms\n");
  }
  // A passing failure must not keep a faster kernel from later runs.
  if (tuning.mishaps == mishaps) disk_cache::save("plans", key, std::to_string(best));
  return best;
}

}  // namespace mezzo::cuda
