#include "mezzo/capture/schedule/branches.h"

#include <numeric>

#include "mezzo/lowering/cost.h"

namespace mezzo::capturing {
namespace {

/// Each has scratch memory of its own. One more is for collectives, which may wait for long.
constexpr int kWorkBranches = 4, kBranches = kWorkBranches + 1;

/// The time that a branch takes to notice that another has finished.
constexpr double kCrossingMicroseconds = 2;

struct Run {
  int branch = 0;
  double start = 0, end = 0;
};

int64_t new_bytes(const StepGraph& graph, size_t position) {
  int64_t most = 0;
  for (const Use& use : graph.uses(position)) {
    if (use.writes() && !graph.is_kept(use.tensor) && graph.writers(use.buffer)[0] == position)
      most = std::max(most, use.tensor.storage()->bytes());
  }
  return most;
}

std::vector<Run> simulate(const StepGraph& graph, const Dependencies& dependencies,
                          size_t lookahead, int64_t most_early_bytes) {
  std::vector<Run> runs(dependencies.size());
  std::array<double, kBranches> idle_from{};
  double earliest = 0;
  for (size_t position = 0; position < runs.size(); ++position) {
    if (lookahead > 0 && position >= lookahead)
      earliest = std::max(earliest, runs[position - lookahead].start);
    if (new_bytes(graph, position) > most_early_bytes)
      earliest = *std::max_element(idle_from.begin(), idle_from.begin() + kWorkBranches);
    const bool collective = is_collective(graph.primitives[position]);
    // An optimizer's lists cost no memory by starting early, and had better hold nothing else up.
    const bool is_list =
        graph.as<prim::MapEach>(position) != nullptr && new_bytes(graph, position) < (1 << 16);
    const auto start_on = [&](int branch) {
      double start = std::max(idle_from[branch], collective || is_list ? 0 : earliest);
      for (size_t earlier : dependencies[position]) {
        const Run& run = runs[earlier];
        start = std::max(start, run.end + (run.branch == branch ? 0 : kCrossingMicroseconds));
      }
      return start;
    };
    Run& run = runs[position];
    run.branch = collective ? kWorkBranches : 0;
    run.start = start_on(run.branch);
    for (int other = 1; other < kWorkBranches && lookahead > 0 && !collective; ++other) {
      const int branch = is_list ? kWorkBranches - other : other;
      if (const double start = start_on(branch); start < run.start) run = {branch, start};
    }
    run.end = idle_from[run.branch] = run.start + microseconds_of(graph.primitives[position]);
  }
  return runs;
}

}  // namespace

Timeline plan_timeline(const StepGraph& graph, const Dependencies& dependencies, size_t lookahead,
                       int64_t most_early_bytes) {
  const std::vector<Run> runs = simulate(graph, dependencies, lookahead, most_early_bytes);
  Timeline timeline;
  std::vector<size_t>& order = timeline.order;
  order.resize(runs.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(),
                   [&](size_t a, size_t b) { return runs[a].start < runs[b].start; });
  for (size_t position : order) {
    const auto after = std::partition_point(order.begin(), order.end(), [&](size_t other) {
      return runs[other].start < runs[position].end;
    });
    timeline.branches.push_back(runs[position].branch);
    timeline.overlaps_until.push_back(after - order.begin() - 1);
  }
  return timeline;
}

std::vector<bool> with_slack(const StepGraph& graph, const Dependencies& dependencies) {
  const size_t count = dependencies.size();
  // The longest chains of work before and after each primitive.
  std::vector<double> own(count), before(count), after(count);
  double longest = 0;
  for (size_t position = 0; position < count; ++position) {
    own[position] = microseconds_of(graph.primitives[position]);
    for (size_t earlier : dependencies[position])
      before[position] = std::max(before[position], before[earlier] + own[earlier]);
    longest = std::max(longest, before[position] + own[position]);
  }
  std::vector<bool> found(count);
  for (size_t position = count; position-- > 0;) {
    for (size_t earlier : dependencies[position])
      after[earlier] = std::max(after[earlier], own[position] + after[position]);
    found[position] = longest - before[position] - own[position] - after[position] > own[position];
  }
  return found;
}

std::vector<Schedule::Place> places_of(const std::vector<int>& branches,
                                       const Dependencies& dependencies) {
  // For each branch, how far into the step it is known to have run.
  using Progress = std::array<size_t, kBranches>;
  std::vector<Progress> after(branches.size());
  std::array<Progress, kBranches> known_to{};
  std::vector<Schedule::Place> places;
  places.reserve(branches.size());
  for (size_t position = 0; position < branches.size(); ++position) {
    Schedule::Place& place = places.emplace_back(Schedule::Place{branches[position]});
    Progress& known = known_to[place.branch];
    // The latest first, since waiting for it may imply the others.
    for (auto earlier = dependencies[position].rbegin(); earlier != dependencies[position].rend();
         ++earlier) {
      if (known[branches[*earlier]] > *earlier) continue;
      place.waits.push_back(*earlier);
      for (int branch = 0; branch < kBranches; ++branch)
        known[branch] = std::max(known[branch], after[*earlier][branch]);
    }
    known[place.branch] = position + 1;
    after[position] = known;
  }
  return places;
}

}  // namespace mezzo::capturing
