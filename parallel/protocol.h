#pragma once

#include "mezzo/core/primitives/collective.h"
#include "mezzo/parallel/connection.h"

/// What a rank's Membership and the Coordinator on rank 0 say to each other.
namespace mezzo::parallel::protocol {

// From a rank.
/// Its rank and the world size. Holds the version of this protocol.
inline constexpr const char* kHello = "mezzo 2";
inline constexpr const char *kSet = "set", *kGet = "get";
/// It has reached its next collective, which the arguments describe.
inline constexpr const char* kCall = "call";
/// It has run out of inputs on the channel that it names; it has ended; its library has failed,
/// perhaps through another's fault.
inline constexpr const char *kJoin = "join", *kLeave = "leave", *kSuspect = "suspect";

// From the coordinator, which also passes each kCall on to the ranks that have joined.
/// All ranks are here. Gives rank 0's address as other machines see it.
inline constexpr const char* kWelcome = "welcome";
inline constexpr const char* kValue = "value";
/// All ranks of a channel have made the same call; all of them have joined; all ranks have left.
inline constexpr const char *kAgreed = "agreed", *kAllJoined = "all joined", *kDismissed = "bye";

// From either.
inline constexpr const char *kBeat = "beat", *kFail = "fail";

/// How often the threads that watch over a job wake, and show that they are alive.
inline constexpr Duration kTick(100), kBeatInterval(500);
/// Lets the coordinator name a culprit before a rank's own deadline, which can name none, passes.
inline constexpr Duration kGrace(2000);

/// Some ranks, which must make the same calls on it in the same order. Each process group is one,
/// and so is each way between two of its ranks.
struct Channel {
  /// Starts with the ranks, as in "0 2 #1", unless it has them all.
  std::string name = "all";
  Duration timeout{};
  /// Whether a rank waits to hear that the others have made the same call.
  bool confirms = false;

  /// A kCall and a kJoin both start with their channel.
  Message message(const char* verb) const;
  static Channel of(const Message& message);
  static std::string name_for(const std::vector<int>& ranks, const std::string& label);
  std::vector<int> ranks(int world_size) const;
};

/// All that ranks must agree on: one kCall, or one for each parcel. `ranks` are the group's, as the
/// job numbers them, and `own` is this one's position there.
std::vector<Message> calls_of(const prim::Collective& collective, const Channel& channel,
                              const std::vector<int>& ranks, int own);
bool are_same_call(const Message& a, const Message& b);
/// A collective that matches `call`, on new tensors that change no sum, product or extreme.
prim::Collective neutral_part_in(const Message& call, int world_size, Device device);
bool ends_step(const Message& call);
const std::string& purpose_of(const Message& call);
/// As in "all_reduce of float32 [8] (gradient bucket 1 of 2)".
std::string describe(const Message& call);

/// As in "rank 1" or "ranks 1, 3".
std::string list_ranks(const std::vector<int>& ranks);
/// As in "2.5 s".
std::string in_seconds(Duration duration);

}  // namespace mezzo::parallel::protocol
