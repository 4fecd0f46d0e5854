#pragma once

#include <functional>

#include "mezzo/capture/recording.h"

namespace mezzo::capturing {

/// A finished recording, ready to run again.
class Replay {
 public:
  explicit Replay(Recording& recording);

  /// Whether running it now would do what the step would.
  bool holds() const;
  /// Whether it can never hold again.
  bool is_outdated() const { return epoch_ != recording_epoch(); }
  void run();

 private:
  uint64_t epoch_ = recording_epoch();
  std::vector<std::unique_ptr<HostState>> host_states_;
  std::vector<std::shared_ptr<Storage>> written_;
  std::function<void()> work_;
};

}  // namespace mezzo::capturing
