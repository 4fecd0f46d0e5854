#pragma once

#include <list>
#include <map>
#include <thread>

#include "mezzo/parallel/connection.h"
#include "mezzo/parallel/placement.h"
#include "mezzo/parallel/rounds.h"

namespace mezzo::parallel {

/// A thread of rank 0 that introduces the ranks to each other, and then hears from each of them
/// which collective it has reached. So it can say which rank has died, is stuck or disagrees, and
/// it ends the job by telling all of them.
class Coordinator {
 public:
  Coordinator(const Placement& placement, Duration timeout);

 private:
  struct Rank {
    Connection connection;
    Clock::time_point last_heard;
    bool has_left = false;

    bool is_connected() const { return connection.socket().is_open(); }
  };

  void serve(const std::stop_token& stop);
  void wait_for_messages();
  void admit_newcomers();
  void greet(Connection connection, const Message& hello);
  void hear(int rank);
  void handle(int rank, const Message& message);
  Rounds& rounds_for(const Message& call);
  /// Raises what is wrong with the job, if anything.
  void judge();
  void tell_all(const Message& message);
  /// Keeps reading for a moment, as closing over unread bytes may discard the last message.
  void linger();

  Duration timeout_;
  Socket listener_;
  std::list<Connection> newcomers_;
  std::vector<Rank> ranks_;
  bool finished_ = false;

  std::map<std::string, std::string> values_;
  std::multimap<std::string, int> wanted_keys_;

  /// By the name of the channel, while some rank waits there.
  std::map<std::string, Rounds> channels_;
  int64_t step_ = 1;
  Clock::time_point start_ = Clock::now();
  std::optional<std::pair<std::string, Clock::time_point>> suspicion_;

  std::jthread thread_;
};

}  // namespace mezzo::parallel
