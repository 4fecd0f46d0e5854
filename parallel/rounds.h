#pragma once

#include <deque>
#include <functional>
#include <map>

#include "mezzo/parallel/protocol.h"

namespace mezzo::parallel {

/// What the coordinator knows of one channel: the calls that some of its ranks have reached, and
/// which ranks have run out of inputs.
class Rounds {
 public:
  using Tell = std::function<void(int rank, const Message& message)>;

  Rounds(const protocol::Channel& channel, int world_size, Tell tell);

  /// `step` is the one that the job is in. Raises if another rank has made another call. Returns
  /// whether all ranks have now finished that step.
  bool on_call(int rank, const Message& call, int64_t step);
  void on_join(int rank);
  /// Passes the others' calls on to the ranks that have joined.
  void guide_joined_ranks();
  /// Raises if some rank waits for one that has left, or has waited for too long.
  void judge(int64_t step, const std::function<bool(int rank)>& has_left) const;
  /// Whether no rank waits for another, so that nothing need be remembered.
  bool is_idle() const { return rounds_.empty() && joined_ == 0; }

 private:
  struct Member {
    /// How many calls it has made, and how many it has made or been sent.
    int64_t calls = 0, calls_known = 0;
    bool has_joined = false;
    int64_t calls_before_joining = 0;
  };
  /// A call that some ranks have reached.
  struct Round {
    Message call;
    int first_rank;
    int64_t step;
    size_t arrivals = 0;
  };

  std::vector<int> ranks_that(const std::function<bool(int, const Member&)>& test) const;

  protocol::Channel channel_;
  Tell tell_;
  std::map<int, Member> members_;
  std::deque<Round> rounds_;
  int64_t finished_ = 0;
  size_t joined_ = 0;
  /// Since when some rank has been waiting for the others.
  Clock::time_point waiting_since_ = Clock::now();
};

}  // namespace mezzo::parallel
