#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>

#include "mezzo/parallel/coordinator.h"

namespace mezzo::parallel {

/// A rank's link to the coordinator, with a thread that listens to it. Every wait here has a
/// deadline, and raises if the job fails meanwhile.
class Membership {
 public:
  /// The thread calls these.
  struct Duties {
    /// Raises if something is wrong on this rank.
    std::function<void()> inspect;
    std::function<void(const std::string& reason)> on_failure;
  };

  /// Returns once all ranks have come.
  Membership(const Placement& placement, Duration timeout, Duties duties);

  /// At which the others can reach this machine.
  const std::string& address() const { return address_; }

  void set(const std::string& key, const std::string& value);
  std::string get(const std::string& key);

  /// Says which collectives this rank is about to run. If their channel confirms, it waits for the
  /// others to say the same.
  void announce(const std::vector<Message>& calls);
  /// Calls `stand_in` for each further call of the others, until all have joined. Returns the rank
  /// that went on the longest, unless all stopped together.
  std::optional<int> join(const protocol::Channel& channel,
                          const std::function<void(const Message& call)>& stand_in);
  /// Waits, at most until the deadline, for the others to leave as well.
  void leave();

  /// Raises if the job has failed.
  void check();
  /// Ends the job on every rank.
  void end_job(const std::string& reason);
  /// The same, for an error that another rank's fault may have caused. Raises the verdict.
  [[noreturn]] void suspect(const std::string& error);

 private:
  void listen(const std::stop_token& stop);
  /// Returns when the job is over, and raises if it has failed.
  void follow_job(const std::stop_token& stop);
  void take(Message message);
  void send(const std::vector<Message>& messages);
  void note_failure(const std::string& reason);
  /// The next message for this rank's own thread.
  Message receive(const std::string& awaited, Duration timeout);

  Duration timeout_;
  Duties duties_;
  std::string address_;
  std::optional<Coordinator> coordinator_;
  Connection connection_;
  std::mutex sending_;

  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::deque<Message> inbox_;
  int64_t announced_ = 0, agreed_ = 0;
  std::optional<std::string> failure_;
  bool failure_was_raised_ = false, dismissed_ = false;

  std::jthread thread_;
};

}  // namespace mezzo::parallel
