#pragma once

#include "mezzo/capture/graph/stages.h"

namespace mezzo::capturing {

/// A finished recording, optimised and ready to run again.
class Replay {
 public:
  Replay(Recording& recording, const std::shared_ptr<Arena>& arena,
         const std::set<std::string>& disabled_passes);

  /// Whether running it now would do what the step would.
  bool holds() const;
  /// Whether it can never hold again.
  bool is_outdated() const { return epoch_ != recording_epoch(); }
  void run();

  std::string explanation() const;

 private:
  uint64_t epoch_ = recording_epoch();

  std::vector<std::unique_ptr<HostState>> host_states_;
  std::vector<Stage> stages_;
};

}  // namespace mezzo::capturing
