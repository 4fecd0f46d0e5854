#include "mezzo/capture/replay.h"

#include "mezzo/capture/explanation.h"
#include "mezzo/capture/passes/passes.h"
#include "mezzo/core/backend.h"

namespace mezzo::capturing {

Replay::Replay(Recording& recording, const std::set<std::string>& disabled_passes)
    : host_states_(std::move(recording.host_states())) {
  StepGraph graph(std::move(recording.primitives()), std::move(recording.buffers()));
  const size_t recorded = graph.primitives.size();
  for (const Pass& pass : kPasses) {
    if (disabled_passes.contains(pass.name)) continue;
    pass.run(graph);
    graph.close_gaps();
  }
  explanation_ = explain(graph, recorded, bind_memory(graph, recording.device()));
  for (size_t i = 0; i < graph.buffers.size(); ++i) {
    if (graph.buffers[i].kept && !graph.writers(i).empty())
      written_.push_back(graph.buffers[i].kept);
  }
  work_ = backend(recording.device()).compile(std::move(graph.primitives));
}

bool Replay::holds() const {
  return !is_outdated() &&
         std::all_of(host_states_.begin(), host_states_.end(), std::mem_fn(&HostState::holds));
}

void Replay::run() {
  for (const auto& state : host_states_) state->before_replay();
  for (const auto& storage : written_) storage->bump_version();
  work_();
  for (const auto& state : host_states_) state->after_replay();
}

}  // namespace mezzo::capturing
