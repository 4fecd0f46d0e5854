#include "mezzo/parallel/membership.h"

#include <cstdio>
#include <cstdlib>

#include "mezzo/parallel/protocol.h"

namespace mezzo::parallel {

using namespace protocol;

Membership::Membership(const Placement& placement, Duration timeout, Duties duties)
    : timeout_(timeout), duties_(std::move(duties)) {
  if (placement.rank == 0) coordinator_.emplace(placement, timeout);
  connection_ = Connection::to(placement.address, placement.port, timeout);
  address_ = connection_.own_address();
  send({{kHello, std::to_string(placement.rank), std::to_string(placement.world_size)}});
  thread_ = std::jthread([this](const std::stop_token& stop) { listen(stop); });
  const Message welcome = receive("the other ranks", timeout);
  if (is_loopback(address_)) address_ = welcome.at(1);
}

void Membership::listen(const std::stop_token& stop) {
  try {
    follow_job(stop);
  } catch (const std::exception& error) {
    note_failure(error.what());
  }
  {
    const std::scoped_lock lock(sending_);
    connection_ = {};
  }
  // A rank that is stuck in its own code never comes to hear of the failure.
  constexpr Duration kMostPatience(30'000);
  std::unique_lock lock(mutex_);
  const auto is_settled = [&] { return !failure_ || failure_was_raised_; };
  if (changed_.wait_for(lock, stop, std::min(timeout_, kMostPatience), is_settled)) return;
  if (stop.stop_requested()) return;
  std::fprintf(stderr, "mezzo: error: %s\n", failure_->c_str());
  std::_Exit(EXIT_FAILURE);
}

void Membership::follow_job(const std::stop_token& stop) {
  auto last_heard = Clock::now(), next_beat = Clock::now() + kBeatInterval;
  bool is_sound = true;
  while (!stop.stop_requested()) {
    wait_for_any({&connection_.socket()}, kTick);
    auto messages = connection_.receive();
    MEZZO_CHECK(messages, "rank 0 died, or lost its connection");
    for (Message& message : *messages) {
      last_heard = Clock::now();
      const bool is_last = message[0] == kDismissed;
      take(std::move(message));
      if (is_last) return;
    }
    MEZZO_CHECK(Clock::now() - last_heard < timeout_, "rank 0 stopped answering for ",
                in_seconds(timeout_));
    if (Clock::now() < next_beat) continue;
    next_beat = Clock::now() + kBeatInterval;
    send({{kBeat}});
    try {
      if (is_sound) duties_.inspect();
    } catch (const Error& error) {
      is_sound = false;
      send({{kSuspect, error.what()}});
    }
  }
}

void Membership::take(Message message) {
  MEZZO_CHECK(message[0] != kFail, message.at(1));
  const std::scoped_lock lock(mutex_);
  if (message[0] == kAgreed) {
    ++agreed_;
  } else if (message[0] == kDismissed) {
    dismissed_ = true;
  } else if (message[0] != kBeat) {
    inbox_.push_back(std::move(message));
  }
  changed_.notify_all();
}

void Membership::send(const std::vector<Message>& messages) {
  const std::scoped_lock lock(sending_);
  connection_.send(messages);
}

void Membership::note_failure(const std::string& reason) {
  const std::string text = "the job has failed: " + reason;
  {
    const std::scoped_lock lock(mutex_);
    if (failure_) return;
    failure_ = text;
  }
  duties_.on_failure(text);
  changed_.notify_all();
}

void Membership::check() {
  const std::scoped_lock lock(mutex_);
  if (failure_) {
    failure_was_raised_ = true;
    changed_.notify_all();
    fail(*failure_);
  }
  MEZZO_CHECK(!dismissed_, "the process group has been destroyed, here or on rank 0");
}

void Membership::end_job(const std::string& reason) {
  send({{kFail, reason}});
  note_failure(reason);
  const std::scoped_lock lock(mutex_);
  failure_was_raised_ = true;
}

void Membership::suspect(const std::string& error) {
  send({{kSuspect, error}});
  {
    std::unique_lock lock(mutex_);
    changed_.wait_for(lock, kGrace, [&] { return failure_.has_value(); });
  }
  note_failure(error);
  check();
  fail(error);
}

Message Membership::receive(const std::string& awaited, Duration timeout) {
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, timeout + kGrace,
                    [&] { return !inbox_.empty() || failure_ || dismissed_; });
  if (inbox_.empty()) {
    lock.unlock();
    check();
    suspect(concat("waited in vain for ", awaited));
  }
  Message message = std::move(inbox_.front());
  inbox_.pop_front();
  return message;
}

void Membership::set(const std::string& key, const std::string& value) {
  send({{kSet, key, value}});
}

std::string Membership::get(const std::string& key) {
  send({{kGet, key}});
  return receive(key, timeout_).at(1);
}

void Membership::announce(const std::vector<Message>& calls) {
  check();
  send(calls);
  const Channel channel = Channel::of(calls.back());
  if (!channel.confirms) return;
  std::unique_lock lock(mutex_);
  announced_ += std::ssize(calls);
  changed_.wait_for(lock, channel.timeout + kGrace,
                    [&] { return agreed_ >= announced_ || failure_ || dismissed_; });
  if (agreed_ >= announced_) return;
  lock.unlock();
  check();
  suspect(concat("waited in vain at ", describe(calls.back())));
}

std::optional<int> Membership::join(const Channel& channel,
                                    const std::function<void(const Message& call)>& stand_in) {
  check();
  send({channel.message(kJoin)});
  for (;;) {
    const Message news = receive("the other ranks to join", channel.timeout);
    if (news[0] == kAllJoined)
      return news.size() > 1 ? std::optional(std::stoi(news[1])) : std::nullopt;
    stand_in(news);
  }
}

void Membership::leave() {
  send({{kLeave}});
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, timeout_, [&] { return failure_ || dismissed_; });
  if (!failure_ || failure_was_raised_) return;
  lock.unlock();
  check();
}

}  // namespace mezzo::parallel
