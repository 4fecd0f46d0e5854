#include "mezzo/core/recorder.h"

#include <atomic>

namespace mezzo {
namespace {

thread_local Recorder* current_recorder = nullptr;
std::atomic<uint64_t> epoch = 0, part_count = 0;
std::atomic<std::string (*)()> line_finder = nullptr;

}  // namespace

Recorder* Recorder::current() { return current_recorder; }

Recorder* Recorder::set_current(Recorder* recorder) {
  return std::exchange(current_recorder, recorder);
}

void Recorder::begin_part() { part_ = ++part_count; }

void run_queued_work() {
  if (current_recorder != nullptr) current_recorder->run_queued();
}

void note_milestone(Milestone milestone) {
  if (current_recorder != nullptr) current_recorder->note(milestone);
}

void forbid_skipping(std::string_view reason) {
  if (current_recorder != nullptr) current_recorder->forbid_skipping(reason);
}

void invalidate_recordings() { ++epoch; }

uint64_t recording_epoch() { return epoch; }

void set_line_finder(std::string (*finder)()) { line_finder = finder; }

std::string user_line() {
  const auto finder = line_finder.load();
  return finder != nullptr ? finder() : "";
}

}  // namespace mezzo
