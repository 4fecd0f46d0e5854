#include "mezzo/parallel/protocol.h"

#include <cmath>
#include <limits>
#include <numeric>
#include <sstream>

#include "mezzo/core/copy.h"

namespace mezzo::parallel::protocol {
namespace {

using Kind = prim::Collective::Kind;
using Op = prim::Collective::Op;

/// Positions in a kCall. The sizes are those of the tensor that this rank supplies.
enum Field : uint8_t {
  kChannel = 1,
  kTimeout,
  kConfirms,
  kPurpose,
  kKind,
  kOp,
  kRoot,
  kEndsStep,
  kDType,
  kFirstSize
};

template <class T>
T read(const Message& call, size_t field) {
  return static_cast<T>(std::stoll(call.at(field)));
}

Shape shape_in(const Message& call) {
  Shape shape;
  for (size_t field = kFirstSize; field < call.size(); ++field)
    shape.push_back(read<int64_t>(call, field));
  return shape;
}

Scalar neutral_value(Op op, DType dtype) {
  if (op != Op::kMin && op != Op::kMax) return static_cast<int>(op == Op::kProduct);
  if (is_floating(dtype)) return op == Op::kMin ? HUGE_VAL : -HUGE_VAL;
  return op == Op::kMin ? largest_count(dtype) : least_integer(dtype);
}

Message call_of(const prim::Collective& collective, const Channel& channel, DType dtype,
                const Shape& shape) {
  Message call = channel.message(kCall);
  call.push_back(collective.purpose);
  const auto add = [&](auto... values) {
    (call.push_back(std::to_string(static_cast<int64_t>(values))), ...);
  };
  add(collective.kind, collective.op, collective.root, collective.ends_step, dtype);
  for (int64_t size : shape) add(size);
  return call;
}

/// The ranks that a channel's name starts with.
std::vector<int> listed_in(const std::string& name) {
  std::vector<int> ranks;
  std::istringstream words(name);
  for (int rank = 0; words >> rank;) ranks.push_back(rank);
  return ranks;
}

}  // namespace

Message Channel::message(const char* verb) const {
  return {verb, name, std::to_string(timeout.count()), confirms ? "1" : "0"};
}

Channel Channel::of(const Message& message) {
  return {message.at(kChannel), Duration(read<int64_t>(message, kTimeout)),
          read<bool>(message, kConfirms)};
}

std::string Channel::name_for(const std::vector<int>& ranks, const std::string& label) {
  std::string name;
  for (const int rank : ranks) name += concat(rank, ' ');
  return name + '#' + label;
}

std::vector<int> Channel::ranks(int world_size) const {
  std::vector<int> found = listed_in(name);
  if (!found.empty()) return found;
  found.resize(world_size);
  std::iota(found.begin(), found.end(), 0);
  return found;
}

std::vector<Message> calls_of(const prim::Collective& collective, const Channel& channel,
                              const std::vector<int>& ranks, int own) {
  if (collective.kind != Kind::kExchange) {
    const Tensor& supplied = collective.input.defined() ? collective.input : collective.output;
    return {call_of(collective, channel, supplied.dtype(), supplied.shape())};
  }
  // No rank waits for these to be confirmed: its peer may take one parcel before it names the next.
  std::vector<Message> calls;
  const auto add = [&](const prim::Collective::Parcel& parcel, int from, int to) {
    const std::string tag = parcel.tag != 0 ? concat("tag ", parcel.tag) : collective.purpose;
    calls.push_back(
        call_of({.kind = Kind::kExchange, .purpose = tag},
                {Channel::name_for({ranks[from], ranks[to]}, channel.name), channel.timeout},
                parcel.data.dtype(), {parcel.data.numel()}));
  };
  for (const auto& parcel : collective.sent) add(parcel, own, parcel.peer);
  for (const auto& parcel : collective.received) add(parcel, parcel.peer, own);
  return calls;
}

bool are_same_call(const Message& a, const Message& b) {
  return std::ranges::equal(std::span(a).subspan(kPurpose), std::span(b).subspan(kPurpose));
}

prim::Collective neutral_part_in(const Message& call, int world_size, Device device) {
  prim::Collective part{.kind = read<Kind>(call, kKind),
                        .op = read<Op>(call, kOp),
                        .root = read<int>(call, kRoot),
                        .purpose = call[kPurpose],
                        .ends_step = ends_step(call)};
  const auto dtype = read<DType>(call, kDType);
  part.output = filled(shape_in(call), neutral_value(part.op, dtype), dtype, device);
  if (part.kind == Kind::kAllGather || part.kind == Kind::kReduceScatter) {
    const int64_t count = part.output.numel();
    const Shape result = {part.kind == Kind::kAllGather ? count * world_size : count / world_size};
    part.input = std::exchange(part.output, empty(result, dtype, device));
  }
  return part;
}

bool ends_step(const Message& call) { return read<bool>(call, kEndsStep); }

const std::string& purpose_of(const Message& call) { return call.at(kPurpose); }

std::string describe(const Message& call) {
  constexpr std::array kKinds = {"all_reduce", "broadcast", "all_gather", "reduce_scatter",
                                 "a message"};
  constexpr std::array kOps = {"", " to the average", " to the product", " to the minimum",
                               " to the maximum"};
  const Kind kind = read<Kind>(call, kKind);
  const std::vector<int> ranks = listed_in(call[kChannel]);
  const int root = read<int>(call, kRoot);
  std::string place;
  if (kind == Kind::kBroadcast || kind == Kind::kExchange)
    place = concat(" from rank ", ranks.empty() ? root : ranks.at(root));
  if (kind == Kind::kExchange) {
    place += concat(" to rank ", ranks.at(1));
  } else if (!ranks.empty()) {
    place += " among " + list_ranks(ranks);
  }
  return concat(kKinds.at(read<size_t>(call, kKind)), " of ", read<DType>(call, kDType), ' ',
                shape_in(call), kOps.at(read<size_t>(call, kOp)), place,
                call[kPurpose].empty() ? "" : " (" + call[kPurpose] + ')');
}

std::string list_ranks(const std::vector<int>& ranks) {
  std::string listed = ranks.size() == 1 ? "rank" : "ranks";
  for (size_t i = 0; i < ranks.size(); ++i) listed += concat(i == 0 ? " " : ", ", ranks[i]);
  return listed;
}

std::string in_seconds(Duration duration) {
  return concat(std::chrono::duration<double>(duration).count(), " s");
}

}  // namespace mezzo::parallel::protocol
