#include "mezzo/capture/replay.h"

namespace mezzo::capturing {

Replay::Replay(Recording& recording, const std::set<std::string>& disabled_passes)
    : host_states_(std::move(recording.host_states())),
      compiled_(compile(recording, disabled_passes)) {}

bool Replay::holds() const {
  return !is_outdated() &&
         std::all_of(host_states_.begin(), host_states_.end(), std::mem_fn(&HostState::holds));
}

void Replay::run() {
  for (const auto& state : host_states_) state->before_replay();
  for (const auto& storage : compiled_.written) storage->bump_version();
  compiled_.executable->run();
  for (const auto& state : host_states_) state->after_replay();
}

}  // namespace mezzo::capturing
