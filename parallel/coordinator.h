#pragma once

#include <deque>
#include <list>
#include <map>
#include <thread>

#include "mezzo/parallel/connection.h"
#include "mezzo/parallel/placement.h"

namespace mezzo::parallel {

/// A thread of rank 0 that introduces the ranks to each other, and then hears from each of them
/// which collective it has reached. So it can say which rank has died, is stuck or disagrees, and
/// it ends the job by telling all of them.
class Coordinator {
 public:
  /// With `confirms`, it tells the ranks each time that all have made the same call.
  Coordinator(const Placement& placement, Duration timeout, bool confirms);

 private:
  struct Rank {
    Connection connection;
    Clock::time_point last_heard;
    /// How many calls it has made, and how many it has made or been sent.
    int64_t calls = 0, calls_known = 0;
    bool has_joined = false, has_left = false;
    int64_t calls_before_joining = 0;

    bool is_connected() const { return connection.socket().is_open(); }
  };
  /// A collective that some ranks have reached.
  struct Round {
    Message call;
    int first_rank;
    int64_t step;
    int arrivals = 0;
  };

  void serve(const std::stop_token& stop);
  void wait_for_messages();
  void admit_newcomers();
  void greet(Connection connection, const Message& hello);
  void hear(int rank);
  void handle(int rank, const Message& message);
  void on_call(int rank, const Message& call);
  void guide_joined_ranks();
  /// Raises what is wrong with the job, if anything.
  void judge();
  void judge_progress(Clock::time_point now);
  void tell_all(const Message& message);
  /// Keeps reading for a moment, as closing over unread bytes may discard the last message.
  void linger();

  Duration timeout_;
  bool confirms_;
  Socket listener_;
  std::list<Connection> newcomers_;
  std::vector<Rank> ranks_;
  bool finished_ = false;

  std::map<std::string, std::string> values_;
  std::multimap<std::string, int> wanted_keys_;

  std::deque<Round> rounds_;
  int64_t finished_rounds_ = 0, finished_steps_ = 0;
  /// Since when some rank has been waiting for the others.
  Clock::time_point waiting_since_ = Clock::now();
  std::optional<std::pair<std::string, Clock::time_point>> suspicion_;

  std::jthread thread_;
};

}  // namespace mezzo::parallel
