#include "mezzo/capture/replay.h"

#include "mezzo/capture/memory_plan.h"
#include "mezzo/core/backend.h"

namespace mezzo::capturing {

Replay::Replay(Recording& recording) : host_states_(std::move(recording.host_states())) {
  bind_memory(recording.buffers(), recording.device());
  for (const Buffer& buffer : recording.buffers()) {
    if (buffer.kept && buffer.written) written_.push_back(buffer.kept);
  }
  work_ = backend(recording.device()).compile(std::move(recording.primitives()));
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
