#include "mezzo/capture/graph/compilation.h"

#include <limits>

#include "mezzo/capture/graph/explanation.h"
#include "mezzo/capture/graph/passes.h"
#include "mezzo/capture/graph/verifier.h"
#include "mezzo/capture/schedule/arena.h"
#include "mezzo/capture/schedule/warm_up.h"

namespace mezzo::capturing {
namespace {

constexpr const char* kBranchesName = "branches";

/// Returns the names of the passes that changed something.
std::set<std::string> optimize(StepGraph& graph, const std::set<std::string>& disabled_passes,
                               Device device) {
  const auto known_problems = device.is_cpu() ? decltype(problems_of(graph))() : problems_of(graph);
  static const bool verifies = std::getenv("MEZZO_VERIFY_GRAPHS") != nullptr;
  const std::optional<StepGraph> recorded = verifies ? std::optional(graph) : std::nullopt;
  std::set<std::string> applied;
  for (const Pass& pass : kPasses) {
    if (disabled_passes.contains(pass.name)) continue;
    const size_t edits = graph.edits();
    pass.run(graph);
    graph.close_gaps();
    if (graph.edits() == edits) continue;
    applied.insert(pass.name);
    if (recorded) verify(graph, *recorded, pass.name);
  }
  if (!device.is_cpu()) warm_up_new_work(graph, known_problems, device);
  return applied;
}

struct Plan {
  Timeline timeline;
  MemoryPlan memory;
};

/// Work that overlaps holds more memory at once, so it looks ahead only as far as that stays cheap.
Plan plan_step(const StepGraph& graph, bool in_parallel) {
  const Dependencies dependencies = dependencies_of(graph);
  const auto plan_with = [&](size_t lookahead, int64_t most_early_bytes) {
    Timeline timeline = plan_timeline(graph, dependencies, lookahead, most_early_bytes);
    MemoryPlan memory = plan_memory(graph, timeline);
    return Plan{std::move(timeline), std::move(memory)};
  };
  constexpr int64_t kAnyBytes = std::numeric_limits<int64_t>::max();
  Plan serial = plan_with(0, kAnyBytes);
  if (!in_parallel) return serial;
  const int64_t allowance =
      (serial.memory.arena_bytes + serial.memory.kept_bytes) / 50 + (32 << 20);
  // A few large temporaries, such as chunks of logits, must not keep all else on one branch.
  for (const int64_t most_early_bytes : {kAnyBytes, allowance}) {
    for (const size_t lookahead : {1024, 32, 8, 2}) {
      Plan parallel = plan_with(lookahead, most_early_bytes);
      if (parallel.memory.arena_bytes <= serial.memory.arena_bytes + allowance) return parallel;
    }
  }
  return serial;
}

}  // namespace

std::vector<std::string> optimization_names() {
  std::vector<std::string> names;
  names.reserve(kPasses.size() + 1);
  for (const Pass& pass : kPasses) {
    if (std::ranges::find(names, pass.name) == names.end()) names.emplace_back(pass.name);
  }
  names.emplace_back(kBranchesName);
  return names;
}

Compilation compile(StepGraph graph, const std::shared_ptr<Arena>& arena,
                    const std::set<std::string>& disabled) {
  const Device device = arena->device();
  const size_t recorded = graph.primitives.size();
  const std::set<std::string> applied = optimize(graph, disabled, device);
  const Plan plan = plan_step(graph, !device.is_cpu() && !disabled.contains(kBranchesName));
  graph.reorder(plan.timeline.order);

  Compilation compilation;
  const std::string listing = explain(graph, recorded, plan.memory, plan.timeline.branches);
  compilation.executable = prepare_in(arena, std::move(graph), plan.timeline.branches, plan.memory);
  compilation.explanation = concat(compilation.executable->launches(), " launches for ", listing,
                                   "Passes that changed it:");
  for (const std::string& name : applied) compilation.explanation += ' ' + name;
  compilation.explanation += '\n';
  return compilation;
}

}  // namespace mezzo::capturing
