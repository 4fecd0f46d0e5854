#include "mezzo/capture/replay.h"

#include "mezzo/core/listener.h"

namespace mezzo::capturing {

Replay::Replay(Recording& recording, const std::set<std::string>& disabled_passes)
    : device_(recording.device()), host_states_(std::move(recording.host_states())) {
  const ActivityScope preparing(Activity::kPreparing, "optimise a recording");
  compiled_ = compile(recording, disabled_passes);
}

bool Replay::holds() const {
  return !is_outdated() &&
         std::all_of(host_states_.begin(), host_states_.end(), std::mem_fn(&HostState::holds));
}

void Replay::run() {
  for (const auto& state : host_states_) state->before_replay();
  for (const auto& storage : compiled_.written) storage->bump_version();
  if (Listener::current() == nullptr) {
    compiled_.executable->run();
  } else {
    replay_for_listener(compiled_.executable->schedule(), device_);
  }
  for (const auto& state : host_states_) state->after_replay();
}

}  // namespace mezzo::capturing
