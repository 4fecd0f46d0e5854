#include "mezzo/core/recorder.h"

#include <atomic>

namespace mezzo {
namespace {

thread_local Recorder* current_recorder = nullptr;
std::atomic<uint64_t> epoch = 0;

}  // namespace

Recorder* Recorder::current() { return current_recorder; }

Recorder::Scope::Scope(Recorder* recorder) : previous_(std::exchange(current_recorder, recorder)) {}

Recorder::Scope::~Scope() { current_recorder = previous_; }

void abandon_recording(const std::string& reason) {
  if (current_recorder != nullptr) current_recorder->abandon(reason);
}

void invalidate_recordings() { ++epoch; }

uint64_t recording_epoch() { return epoch; }

}  // namespace mezzo
