#include "mezzo/parallel/coordinator.h"

#include <algorithm>

#include "mezzo/parallel/protocol.h"

namespace mezzo::parallel {
namespace {

using namespace protocol;

/// As in "rank 1" or "ranks 1, 3". Empty if there is none.
template <class Ranks, class Test>
std::string ranks_that(const Ranks& ranks, const Test& test) {
  std::vector<int> found;
  for (int rank = 0; rank < std::ssize(ranks); ++rank) {
    if (test(ranks[rank])) found.push_back(rank);
  }
  return found.empty() ? "" : list_ranks(found);
}

}  // namespace

Coordinator::Coordinator(const Placement& placement, Duration timeout)
    : timeout_(timeout),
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
      for (auto& [name, rounds] : channels_) rounds.guide_joined_ranks();
      std::erase_if(channels_, [](const auto& entry) { return entry.second.is_idle(); });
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
    MEZZO_CHECK(Clock::now() - start_ < timeout_, missing, " of ", ranks_.size(),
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
    MEZZO_CHECK(speaker.has_left, "rank ", rank, " died, or lost its connection, in step ", step_);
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
    step_ += int{rounds_for(message).on_call(rank, message, step_)};
  } else if (verb == kSet) {
    values_[message.at(1)] = message.at(2);
  } else if (verb == kGet) {
    wanted_keys_.emplace(message.at(1), rank);
  } else if (verb == kJoin) {
    rounds_for(message).on_join(rank);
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

Rounds& Coordinator::rounds_for(const Message& call) {
  const Channel channel = Channel::of(call);
  const auto tell = [this](int rank, const Message& message) {
    if (ranks_.at(rank).is_connected()) ranks_[rank].connection.send({message});
  };
  return channels_.try_emplace(channel.name, channel, std::ssize(ranks_), tell).first->second;
}

void Coordinator::judge() {
  const auto now = Clock::now();
  const std::string silent = ranks_that(ranks_, [&](const Rank& rank) {
    return rank.is_connected() && now - rank.last_heard > timeout_;
  });
  MEZZO_CHECK(silent.empty(), silent, " stopped answering for ", in_seconds(timeout_), " in step ",
              step_);
  for (const auto& [name, rounds] : channels_)
    rounds.judge(step_, [&](int rank) { return ranks_.at(rank).has_left; });
  // A library fails on every rank when one dies, which is the better explanation if it comes.
  MEZZO_CHECK(!suspicion_ || now - suspicion_->second < kGrace / 2, suspicion_->first);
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
