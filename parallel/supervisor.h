#pragma once

#include "mezzo/core/services/communicator.h"
#include "mezzo/parallel/membership.h"

namespace mezzo::parallel {

bool has_collective_library(DeviceType type);
/// The library that runs collectives on `device`. Raises, with the reason, if there is none.
const CollectiveLibrary& collective_library(Device device);

/// A communicator that tells the coordinator of each collective, has it watched, and is
/// aborted when the job fails. A CPU rank waits to hear that all ranks agree. A GPU rank does not:
/// it queues its work and runs ahead, and a failure is raised at its next wait or collective.
class Supervisor : public Communicator, public std::enable_shared_from_this<Supervisor> {
 public:
  Supervisor(const Placement& placement, Device device, Duration timeout);

  /// Runs `collective` on this communicator, in a way that a captured step repeats.
  void dispatch(prim::Collective collective);
  /// Null if there is only one rank.
  Membership* membership() const { return membership_.get(); }

 private:
  class Watch;

  void run(const prim::Collective& collective) override;
  void check() override;
  void abort(const std::string& reason) override;

  Device device_;
  /// The membership's thread runs before the library has connected.
  std::mutex mutex_;
  std::shared_ptr<Communicator> library_;
  /// Last, as its thread uses the rest.
  std::unique_ptr<Membership> membership_;
};

}  // namespace mezzo::parallel
