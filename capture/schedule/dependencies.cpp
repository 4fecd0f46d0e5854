#include "mezzo/capture/schedule/dependencies.h"

namespace mezzo::capturing {
namespace {

/// Who last wrote each range of addresses, and who has read it since.
class AccessHistory {
 public:
  /// Notes an access by `position`, and adds what it must follow to `earlier`.
  void add(uintptr_t begin, uintptr_t end, bool writes, size_t position,
           std::vector<size_t>& earlier) {
    const auto first = split_at(begin), last = split_at(end);
    for (auto range = first; range != last; ++range) {
      Accesses& accesses = range->second;
      if (accesses.writer) earlier.push_back(*accesses.writer);
      if (writes) {
        earlier.insert(earlier.end(), accesses.readers.begin(), accesses.readers.end());
      } else {
        accesses.readers.push_back(position);
      }
    }
    if (!writes) return;
    first->second = {position, {}};
    ranges_.erase(std::next(first), last);
  }

 private:
  struct Accesses {
    std::optional<size_t> writer;
    std::vector<size_t> readers;
  };
  using Ranges = std::map<uintptr_t, Accesses>;

  Ranges::iterator split_at(uintptr_t address) {
    const auto holder = std::prev(ranges_.upper_bound(address));
    return holder->first == address
               ? holder
               : ranges_.emplace_hint(std::next(holder), address, holder->second);
  }

  /// Each lasts until the next begins.
  Ranges ranges_ = {{0, {}}};
};

/// A library's recurrent calls share working memory that no field names.
bool is_recurrence(const Primitive& primitive) {
  return is_one_of<prim::Recurrence, prim::RecurrenceBackward>(primitive);
}

}  // namespace

bool is_collective(const Primitive& primitive) {
  return std::holds_alternative<prim::Communicate>(primitive);
}

Dependencies dependencies_of(const StepGraph& graph, const std::vector<uintptr_t>& addresses) {
  Dependencies dependencies(graph.primitives.size());
  AccessHistory history;
  std::optional<size_t> last_collective, last_recurrence;
  for (size_t position = 0; position < dependencies.size(); ++position) {
    std::vector<size_t>& earlier = dependencies[position];
    for (const Use& use : graph.uses(position)) {
      if (use.tensor.numel() == 0) continue;
      const auto [begin, end] = byte_range(use.tensor);
      const uintptr_t address = addresses[use.buffer];
      history.add(address + begin, address + end, use.writes(), position, earlier);
    }
    const auto take_turn = [&](std::optional<size_t>& last) {
      if (last) earlier.push_back(*last);
      last = position;
    };
    if (is_collective(graph.primitives[position])) take_turn(last_collective);
    if (is_recurrence(graph.primitives[position])) take_turn(last_recurrence);

    std::erase(earlier, position);
    std::sort(earlier.begin(), earlier.end());
    earlier.erase(std::unique(earlier.begin(), earlier.end()), earlier.end());
  }
  return dependencies;
}

Dependencies dependencies_of(const StepGraph& graph) {
  // Lasting buffers are where they are, as two may borrow one memory. No process has these others.
  uintptr_t next = uintptr_t{1} << 62;
  std::vector<uintptr_t> addresses;
  addresses.reserve(graph.buffers.size());
  for (const Buffer& buffer : graph.buffers) {
    addresses.push_back(buffer.kept ? reinterpret_cast<uintptr_t>(buffer.kept->data())
                                    : std::exchange(next, next + buffer.stand_in->bytes()));
  }
  return dependencies_of(graph, addresses);
}

}  // namespace mezzo::capturing
