#pragma once

#include "mezzo/core/recorder.h"

namespace mezzo {

/// Ties a recording to the value of a switch that it read, and repeats a change that it made.
class FlagWatch : public HostState {
 public:
  FlagWatch(std::shared_ptr<bool> flag, bool read_first)
      : flag_(std::move(flag)), read_first_(read_first), before_(*flag_) {}

  void finish() override { after_ = *flag_; }
  bool holds() const override { return !read_first_ || *flag_ == before_; }
  void after_replay() override { *flag_ = after_; }

 private:
  std::shared_ptr<bool> flag_;
  bool read_first_, before_, after_ = false;
};

/// Call it before each use of the switch.
inline void watch_flag(const std::shared_ptr<bool>& flag, bool reading) {
  if (Recorder* recorder = Recorder::current())
    recorder->watch<FlagWatch>(flag.get(), flag, reading);
}

}  // namespace mezzo
