#include "mezzo/capture/record/replay.h"

#include "mezzo/core/listener.h"

namespace mezzo::capturing {

Replay::Replay(Recording& recording, const std::shared_ptr<Arena>& arena,
               const std::set<std::string>& disabled_passes)
    : host_states_(std::move(recording.host_states())) {
  const ActivityScope preparing(Activity::kPreparing, "optimise a recording");
  stages_ = compile_in_stages(recording, arena, disabled_passes);
}

bool Replay::holds() const {
  return !is_outdated() &&
         std::all_of(host_states_.begin(), host_states_.end(), std::mem_fn(&HostState::holds));
}

std::string Replay::explanation() const {
  std::string text;
  for (const Stage& stage : stages_) text += stage.compiled.explanation;
  return text;
}

void Replay::run() {
  for (const auto& state : host_states_) state->before_replay();
  for (const auto& [device, compiled] : stages_) {
    for (const auto& storage : compiled.written) storage->bump_version();
    if (Listener* listener = Listener::current(); listener != nullptr && device) {
      replay_for_listener(*listener, *compiled.executable, *device);
    } else {
      compiled.executable->run();
    }
  }
  for (const auto& state : host_states_) state->after_replay();
}

}  // namespace mezzo::capturing
