#include "mezzo/parallel/coordinator.h"

#include <algorithm>

#include "mezzo/parallel/protocol.h"

namespace mezzo::parallel {
namespace {

using namespace protocol;

constexpr const char* kHint = "; if ranks have unequal numbers of batches, use the model's join()";

/// As in "rank 1" or "ranks 1, 3". Empty if there is none.
template <class Ranks, class Test>
std::string ranks_that(const Ranks& ranks, const Test& test) {
  std::string listed;
  int count = 0;
  for (size_t rank = 0; rank < ranks.size(); ++rank) {
    if (test(ranks[rank])) listed += concat(count++ > 0 ? ", " : "", rank);
  }
  return count == 0 ? "" : (count == 1 ? "rank " : "ranks ") + listed;
}

}  // namespace

Coordinator::Coordinator(const Placement& placement, Duration timeout, bool confirms)
    : timeout_(timeout),
      confirms_(confirms),
      listener_(listen_on(placement.address, placement.port)),
      ranks_(placement.world_size),
      thread_([this](const std::stop_token& stop) { serve(stop); }) {}

void Coordinator::serve(const std::stop_token& stop) {
  try {
    // The last turn hears what rank 0 said before it asked for the stop.
    auto next_beat = Clock::now();
    for (bool last_turn = false; !finished_ && !last_turn;) {
      last_turn = stop.stop_requested();
      wait_for_messages();
      if (listener_.is_open()) admit_newcomers();
      for (int rank = 0; rank < std::ssize(ranks_); ++rank) hear(rank);
      guide_joined_ranks();
      judge();
      if (Clock::now() < next_beat) continue;
      tell_all({kBeat});
      next_beat = Clock::now() + kBeatInterval;
    }
    tell_all({kDismissed});
  } catch (const std::exception& error) {
    tell_all({kFail, error.what()});
  }
  linger();
}

void Coordinator::wait_for_messages() {
  std::vector<const Socket*> sockets = {&listener_};
  for (const Connection& connection : newcomers_) sockets.push_back(&connection.socket());
  for (const Rank& rank : ranks_) sockets.push_back(&rank.connection.socket());
  wait_for_any(sockets, kTick);
}

void Coordinator::admit_newcomers() {
  for (Socket socket; (socket = accept_from(listener_)).is_open();)
    newcomers_.emplace_back(std::move(socket), timeout_);
  newcomers_.remove_if([&](Connection& connection) {
    const auto messages = connection.receive();
    if (messages && messages->empty()) return false;
    // Anything else is a stray, such as a health check.
    if (messages && messages->front()[0] == kHello) greet(std::move(connection), messages->front());
    return true;
  });

  const std::string missing =
      ranks_that(ranks_, [](const Rank& rank) { return !rank.is_connected(); });
  if (!missing.empty()) {
    MEZZO_CHECK(Clock::now() - waiting_since_ < timeout_, missing, " of ", ranks_.size(),
                " did not start within ", in_seconds(timeout_));
    return;
  }
  std::string address = ranks_[0].connection.own_address();
  for (const Rank& rank : ranks_) {
    if (is_loopback(address)) address = rank.connection.own_address();
  }
  listener_ = Socket();
  newcomers_.clear();
  tell_all({kWelcome, address});
}

void Coordinator::greet(Connection connection, const Message& hello) {
  const size_t rank = std::stoul(hello.at(1)), size = std::stoul(hello.at(2));
  std::string problem;
  if (size != ranks_.size()) {
    problem =
        concat("rank ", rank, " expects ", size, " ranks, but rank 0 expects ", ranks_.size());
  } else if (ranks_.at(rank).is_connected()) {
    problem = concat("two processes claim to be rank ", rank);
  }
  if (!problem.empty()) {
    connection.send({{kFail, problem}});
    fail(problem);
  }
  ranks_[rank] = {std::move(connection), Clock::now()};
}

void Coordinator::hear(int rank) {
  Rank& speaker = ranks_[rank];
  if (!speaker.is_connected()) return;
  const auto messages = speaker.connection.receive();
  if (!messages) {
    speaker.connection = {};
    MEZZO_CHECK(speaker.has_left, "rank ", rank, " died, or lost its connection, in step ",
                finished_steps_ + 1);
    return;
  }
  for (const Message& message : *messages) {
    speaker.last_heard = Clock::now();
    handle(rank, message);
  }
}

void Coordinator::handle(int rank, const Message& message) {
  Rank& speaker = ranks_[rank];
  const std::string& verb = message[0];
  if (verb == kCall) {
    on_call(rank, message);
  } else if (verb == kSet) {
    values_[message.at(1)] = message.at(2);
  } else if (verb == kGet) {
    wanted_keys_.emplace(message.at(1), rank);
  } else if (verb == kJoin) {
    speaker.has_joined = true;
    speaker.calls_before_joining = speaker.calls;
    waiting_since_ = Clock::now();
  } else if (verb == kLeave) {
    speaker.has_left = true;
    finished_ = std::ranges::all_of(ranks_, &Rank::has_left);
  } else if (verb == kSuspect && !suspicion_) {
    suspicion_ = {concat("rank ", rank, ": ", message.at(1)), Clock::now()};
  } else if (verb == kFail) {
    fail(message.at(1));
  }
  std::erase_if(wanted_keys_, [&](const auto& wanted) {
    const auto found = values_.find(wanted.first);
    if (found != values_.end()) ranks_[wanted.second].connection.send({{kValue, found->second}});
    return found != values_.end();
  });
}

void Coordinator::on_call(int rank, const Message& call) {
  Rank& speaker = ranks_[rank];
  const size_t position = speaker.calls++ - finished_rounds_;
  speaker.calls_known = std::max(speaker.calls_known, speaker.calls);
  if (position == rounds_.size()) {
    if (rounds_.empty()) waiting_since_ = Clock::now();
    const int64_t step = rounds_.empty()
                             ? finished_steps_ + 1
                             : rounds_.back().step + int{ends_step(rounds_.back().call)};
    rounds_.push_back({call, rank, step});
  }
  Round& round = rounds_[position];
  MEZZO_CHECK(call == round.call, "ranks disagree in step ", round.step, ": rank ",
              round.first_rank, " is at ", describe(round.call), ", but rank ", rank, " is at ",
              describe(call), purpose_of(call) != purpose_of(round.call) ? kHint : "");
  if (++round.arrivals < std::ssize(ranks_)) return;
  finished_steps_ += int{ends_step(call)};
  ++finished_rounds_;
  rounds_.pop_front();
  waiting_since_ = Clock::now();
  if (confirms_) tell_all({kAgreed});
}

void Coordinator::guide_joined_ranks() {
  for (Rank& rank : ranks_) {
    while (rank.has_joined && rank.calls_known < finished_rounds_ + std::ssize(rounds_))
      rank.connection.send({rounds_[rank.calls_known++ - finished_rounds_].call});
  }
  if (!std::ranges::all_of(ranks_, &Rank::has_joined)) return;
  const auto longest = std::ranges::max_element(ranks_, {}, &Rank::calls_before_joining);
  const auto shortest = std::ranges::min_element(ranks_, {}, &Rank::calls_before_joining);
  Message news = {kAllJoined};
  if (longest != shortest) news.push_back(std::to_string(longest - ranks_.begin()));
  tell_all(news);
  for (Rank& rank : ranks_) rank.has_joined = false;
}

void Coordinator::judge() {
  const auto now = Clock::now();
  const std::string silent = ranks_that(ranks_, [&](const Rank& rank) {
    return rank.is_connected() && now - rank.last_heard > timeout_;
  });
  MEZZO_CHECK(silent.empty(), silent, " stopped answering for ", in_seconds(timeout_), " in step ",
              finished_steps_ + 1);
  judge_progress(now);
  // A library fails on every rank when one dies, which is the better explanation if it comes.
  MEZZO_CHECK(!suspicion_ || now - suspicion_->second < kGrace / 2, suspicion_->first);
}

void Coordinator::judge_progress(Clock::time_point now) {
  const bool overdue = now - waiting_since_ > timeout_;
  if (rounds_.empty()) {
    if (std::ranges::none_of(ranks_, &Rank::has_joined)) return;
    const std::string awaited = ranks_that(
        ranks_, [&](const Rank& rank) { return !rank.has_joined && (overdue || rank.has_left); });
    MEZZO_CHECK(awaited.empty(), awaited, " neither joined the others nor trained on in step ",
                finished_steps_ + 1);
    return;
  }
  const Round& round = rounds_.front();
  const auto is_behind = [&](const Rank& rank) { return rank.calls == finished_rounds_; };
  const auto waiter = [&] {
    return concat("rank ", round.first_rank, " waits in step ", round.step, " at ",
                  describe(round.call));
  };
  const std::string gone =
      ranks_that(ranks_, [&](const Rank& rank) { return is_behind(rank) && rank.has_left; });
  MEZZO_CHECK(gone.empty(), gone, " ended early: ", waiter(), kHint);
  MEZZO_CHECK(!overdue, ranks_that(ranks_, is_behind), " got stuck for ", in_seconds(timeout_),
              ": ", waiter());
}

void Coordinator::tell_all(const Message& message) {
  for (const Rank& rank : ranks_) {
    if (rank.is_connected()) rank.connection.send({message});
  }
}

void Coordinator::linger() {
  listener_ = Socket();
  newcomers_.clear();
  for (const auto end = Clock::now() + kGrace / 2; Clock::now() < end;) {
    for (Rank& rank : ranks_) {
      if (!rank.connection.receive()) rank.connection = {};
    }
    if (std::ranges::none_of(ranks_, &Rank::is_connected)) return;
    wait_for_messages();
  }
}

}  // namespace mezzo::parallel
