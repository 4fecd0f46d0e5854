#pragma once

#include "mezzo/capture/compilation.h"

namespace mezzo::capturing {

/// A finished recording, optimised and ready to run again.
class Replay {
 public:
  Replay(Recording& recording, const std::set<std::string>& disabled_passes);

  /// Whether running it now would do what the step would.
  bool holds() const;
  /// Whether it can never hold again.
  bool is_outdated() const { return epoch_ != recording_epoch(); }
  void run();

  const std::string& explanation() const { return compiled_.explanation; }

 private:
  uint64_t epoch_ = recording_epoch();
  Device device_;
  std::vector<std::unique_ptr<HostState>> host_states_;
  Compilation compiled_;
};

}  // namespace mezzo::capturing
