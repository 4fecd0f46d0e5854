// Whatever order the branches really run in, the results are those of the recorded order.

#include <list>
#include <random>

#include "mezzo/capture/record/recording.h"
#include "mezzo/capture/schedule/arena.h"
#include "mezzo/core/dispatch.h"
#include "mezzo/core/recorder.h"
#include "mezzo/tests/support.h"

namespace mezzo::testing {
namespace {

using namespace capturing;

/// Work on parts of `state`, through temporaries that come and go.
void random_work(unsigned seed, const Tensor& state) {
  std::mt19937 random(seed);
  const auto row = [&] { return state[static_cast<int64_t>(random() % state.size(0))]; };
  Tensors values = {row() * 1, row() * 1, row() * 1, row() * 1};
  const auto value = [&]() -> Tensor& { return values[random() % values.size()]; };
  for (int i = 0; i < 60; ++i) {
    switch (random() % 4) {
      case 0:
        value() = tanh(row());
        break;
      case 1:
        value() = sin(value() + value());
        break;
      case 2:
        value().narrow(0, 1, 3) *= -0.5;
        break;
      default:
        row() += value();
    }
  }
}

/// Runs each branch in order, and picks among those that are not waiting at random.
void run_interleaved(const Schedule& schedule, std::mt19937& random) {
  std::map<int, std::list<size_t>> branches;
  for (size_t i = 0; i < schedule.places.size(); ++i)
    branches[schedule.places[i].branch].push_back(i);
  EXPECT_GT(branches.size(), 1);
  std::set<size_t> done;
  while (!branches.empty()) {
    const auto branch = std::next(branches.begin(), static_cast<int>(random() % branches.size()));
    std::list<size_t>& queue = branch->second;
    const auto is_done = [&](size_t position) { return done.contains(position); };
    while (!queue.empty() && std::ranges::all_of(schedule.places[queue.front()].waits, is_done)) {
      dispatch(schedule.primitives[queue.front()]);
      done.insert(queue.front());
      queue.pop_front();
    }
    if (queue.empty()) branches.erase(branch);
  }
}

/// Of work that leaves no new tensor behind. None of it runs.
StepGraph graph_of(const std::function<void()>& work) {
  struct Collector : Recorder {
    bool take(Primitive& primitive, Device /*device*/, const Hazards& /*hazards*/) override {
      recording.add(std::move(primitive));
      return true;
    }
    Recording recording{0, kCPU};
  } collector;
  {
    const Recorder::Scope scope(&collector);
    work();
  }
  Recording& recording = collector.recording;
  recording.finish();
  recording.make_stand_ins();
  auto memory = recording.arguments().memory.begin();
  for (const Buffer& buffer : recording.buffers()) {
    if (!buffer.kept) continue;
    const std::shared_ptr<Storage>& storage = (memory++)->storage;
    buffer.kept->bind(storage->data(), storage);
  }
  return {recording.primitives(), recording.buffers()};
}

TEST(Branches, KeepEveryDependencyInAnyInterleaving) {
  for (unsigned seed = 0; seed < 30; ++seed) {
    const Tensor state = randn({6, 5}), expected = state.clone();
    StepGraph graph = graph_of([&] { random_work(seed, state); });
    const Timeline timeline =
        plan_timeline(graph, dependencies_of(graph), 2 + seed, seed % 3 == 0 ? 0 : 1 << 30);
    const MemoryPlan plan = plan_memory(graph, timeline);
    EXPECT_LT(plan.arena_bytes, plan.temporary_bytes);
    graph.reorder(timeline.order);
    const auto step =
        prepare_in(std::make_shared<Arena>(kCPU), std::move(graph), timeline.branches, plan);

    std::mt19937 random(seed);
    for (int replay = 0; replay < 3; ++replay) run_interleaved(step->schedule(), random);
    for (int call = 0; call < 3; ++call) random_work(seed, expected);
    EXPECT_TRUE(close(state, expected, 0)) << "seed " << seed;
  }
}

}  // namespace
}  // namespace mezzo::testing
