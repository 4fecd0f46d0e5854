#pragma once

#include "mezzo/core/services/communicator.h"
#include "mezzo/parallel/membership.h"

namespace mezzo::parallel {

bool has_collective_library(DeviceType type);
/// The library that runs collectives on `device`. Raises, with the reason, if there is none.
const CollectiveLibrary& collective_library(Device device);

/// A process's part in a job, which all its groups share. When the job fails, it aborts them all.
class Job {
 public:
  /// Returns once all ranks have come.
  Job(const Placement& placement, Duration timeout);

  /// Null if there is only one rank.
  Membership* membership() const { return membership_.get(); }
  void watch(Communicator& library);
  void forget(Communicator& library);

 private:
  std::mutex mutex_;
  std::vector<Communicator*> libraries_;
  /// Last, as its thread uses the rest.
  std::unique_ptr<Membership> membership_;
};

/// A communicator that tells the coordinator of each collective, has it watched, and is
/// aborted when the job fails. A CPU rank waits to hear that all ranks agree. A GPU rank does not:
/// it queues its work and runs ahead, and a failure is raised at its next wait or collective.
class Supervisor : public Communicator, public std::enable_shared_from_this<Supervisor> {
 public:
  /// `ranks` are as the job numbers them, and `own` is this one's position among them.
  Supervisor(std::shared_ptr<Job> job, protocol::Channel channel, std::vector<int> ranks, int own,
             Device device);
  Supervisor(const Supervisor&) = delete;
  Supervisor& operator=(const Supervisor&) = delete;
  ~Supervisor() override;

  /// Runs `collective` on this communicator, in a way that a captured step repeats.
  void dispatch(prim::Collective collective);
  /// From now on, an error of the library does not fail the job.
  void stop_watching() { job_->forget(*library_); }
  /// Waits for the other ranks to call this too, without the library.
  void meet_on_host(const std::string& purpose);
  const std::shared_ptr<Job>& job() const { return job_; }
  const protocol::Channel& channel() const { return channel_; }

 private:
  class Watch;

  void run(const prim::Collective& collective) override;
  bool is_alone() const override { return ranks_.size() == 1; }
  Membership& membership() const { return *job_->membership(); }

  std::shared_ptr<Job> job_;
  protocol::Channel channel_;
  std::vector<int> ranks_;
  int own_;
  Device device_;
  std::shared_ptr<Communicator> library_;
};

}  // namespace mezzo::parallel
