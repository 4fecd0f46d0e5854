#include "mezzo/parallel/rounds.h"

#include <algorithm>

namespace mezzo::parallel {
namespace {

using namespace protocol;

constexpr const char* kHint = "; if ranks have unequal numbers of batches, use the model's join()";

bool is_of_gradients(const Message& call) {
  return purpose_of(call).starts_with("gradient bucket");
}

}  // namespace

Rounds::Rounds(const Channel& channel, int world_size, Tell tell)
    : channel_(channel), tell_(std::move(tell)) {
  for (const int rank : channel.ranks(world_size)) members_[rank];
}

bool Rounds::on_call(int rank, const Message& call, int64_t step) {
  Member& speaker = members_.at(rank);
  const size_t position = speaker.calls++ - finished_;
  speaker.calls_known = std::max(speaker.calls_known, speaker.calls);
  if (position == rounds_.size()) {
    if (rounds_.empty()) waiting_since_ = Clock::now();
    if (!rounds_.empty()) step = rounds_.back().step + int{ends_step(rounds_.back().call)};
    rounds_.push_back({call, rank, step});
  }
  Round& round = rounds_[position];
  MEZZO_CHECK(are_same_call(call, round.call), "ranks disagree in step ", round.step, ": rank ",
              round.first_rank, " is at ", describe(round.call), ", but rank ", rank, " is at ",
              describe(call), is_of_gradients(call) != is_of_gradients(round.call) ? kHint : "");
  if (++round.arrivals < members_.size()) return false;
  ++finished_;
  rounds_.pop_front();
  waiting_since_ = Clock::now();
  if (channel_.confirms) {
    for (const auto& [other, member] : members_) tell_(other, {kAgreed});
  }
  // Groups that train side by side count their steps only once.
  return ends_step(call) && members_.contains(0);
}

void Rounds::on_join(int rank) {
  Member& speaker = members_.at(rank);
  speaker.has_joined = true;
  speaker.calls_before_joining = speaker.calls;
  ++joined_;
  waiting_since_ = Clock::now();
}

void Rounds::guide_joined_ranks() {
  if (joined_ == 0) return;
  for (auto& [rank, member] : members_) {
    while (member.has_joined && member.calls_known < finished_ + std::ssize(rounds_))
      tell_(rank, rounds_[member.calls_known++ - finished_].call);
  }
  if (joined_ < members_.size()) return;
  const auto own_calls = [](const auto& entry) { return entry.second.calls_before_joining; };
  const auto longest = std::ranges::max_element(members_, {}, own_calls);
  Message news = {kAllJoined};
  if (longest != std::ranges::min_element(members_, {}, own_calls))
    news.push_back(std::to_string(longest->first));
  for (auto& [rank, member] : members_) {
    tell_(rank, news);
    member.has_joined = false;
  }
  joined_ = 0;
}

std::vector<int> Rounds::ranks_that(const std::function<bool(int, const Member&)>& test) const {
  std::vector<int> found;
  for (const auto& [rank, member] : members_) {
    if (test(rank, member)) found.push_back(rank);
  }
  return found;
}

void Rounds::judge(int64_t step, const std::function<bool(int)>& has_left) const {
  const bool overdue = Clock::now() - waiting_since_ > channel_.timeout;
  if (rounds_.empty()) {
    const std::vector<int> awaited = ranks_that([&](int rank, const Member& member) {
      return joined_ > 0 && !member.has_joined && (overdue || has_left(rank));
    });
    MEZZO_CHECK(awaited.empty(), list_ranks(awaited),
                " neither joined the others nor trained on in step ", step);
    return;
  }
  const Round& round = rounds_.front();
  const auto is_behind = [&](int /*rank*/, const Member& member) {
    return member.calls == finished_;
  };
  const auto waiter = [&] {
    return concat("rank ", round.first_rank, " waits in step ", round.step, " at ",
                  describe(round.call));
  };
  const std::vector<int> gone = ranks_that(
      [&](int rank, const Member& member) { return is_behind(rank, member) && has_left(rank); });
  MEZZO_CHECK(gone.empty(), list_ranks(gone), " ended early: ", waiter(), kHint);
  MEZZO_CHECK(!overdue, list_ranks(ranks_that(is_behind)), " got stuck for ",
              in_seconds(channel_.timeout), ": ", waiter());
}

}  // namespace mezzo::parallel
