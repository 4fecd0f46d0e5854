#include "mezzo/capture/schedule/memory_plan.h"

#include <limits>
#include <numeric>

#include "mezzo/core/block_pool.h"

namespace mezzo::capturing {
namespace {

/// Memory that is in use from one turn of the timeline to another, both included.
struct Lifetime {
  int64_t bytes;
  size_t first, last;
  /// Each takes over from the one before, in place.
  std::vector<size_t> buffers;
  MemoryPlan::Place place;
};

/// A buffer that the step makes and leaves behind, as it does a gradient. Until its first write it
/// holds only what the last call left, so temporaries may borrow it.
struct Host {
  size_t buffer, first_write;
  int64_t bytes, lent = 0;
};

class Lifetimes {
 public:
  Lifetimes(const StepGraph& graph, const Timeline& timeline)
      : graph_(graph), index_(graph.buffers.size()), uses_left_(graph.buffers.size()) {
    std::vector<std::vector<Use>> uses;
    uses.reserve(timeline.order.size());
    for (size_t position : timeline.order) {
      for (const Use& use : uses.emplace_back(graph.uses(position))) ++uses_left_[use.buffer];
    }
    std::vector<bool> seen(graph.buffers.size());
    for (size_t turn = 0; turn < uses.size(); ++turn) {
      const bool is_map = std::holds_alternative<prim::Map>(graph.primitives[timeline.order[turn]]);
      for (const Use& use : uses[turn]) --uses_left_[use.buffer];
      for (const Use& use : uses[turn]) {
        if (!seen[use.buffer])
          begin(use, turn, is_map ? find_donor(use, uses[turn], turn) : std::nullopt);
        seen[use.buffer] = true;
      }
      for (const Use& use : uses[turn]) {
        if (const std::optional<size_t> index = index_[use.buffer])
          all[*index].last = std::max(all[*index].last, timeline.overlaps_until[turn]);
      }
    }
  }

  /// In the order in which they begin.
  std::vector<Lifetime> all;
  std::vector<Host> hosts;

 private:
  void begin(const Use& use, size_t turn, std::optional<size_t> inherited) {
    const Buffer& buffer = graph_.buffers[use.buffer];
    const int64_t bytes = buffer.stand_in->bytes();
    if (buffer.kept) {
      if (buffer.made_by_step && use.writes() && !buffer.kept->is_exposed())
        hosts.push_back({use.buffer, turn, bytes});
    } else if (bytes > 0) {
      if (!inherited) all.push_back({round_up(bytes, BlockPool::kAlignment), turn, turn});
      const size_t index = inherited.value_or(all.size() - 1);
      all[index].buffers.push_back(use.buffer);
      index_[use.buffer] = index;
    }
  }

  /// The lifetime of an operand that a map is the last to use, and that lies just as `output` does.
  std::optional<size_t> find_donor(const Use& output, const std::vector<Use>& uses,
                                   size_t turn) const {
    if (!output.writes() || !graph_.is_whole_temporary(output.tensor)) return std::nullopt;
    for (const Use& operand : uses) {
      const std::optional<size_t> index = index_[operand.buffer];
      if (!index || uses_left_[operand.buffer] > 0 || all[*index].last >= turn ||
          all[*index].buffers.back() != operand.buffer ||
          operand.tensor.storage()->bytes() != output.tensor.storage()->bytes())
        continue;
      const auto lines_up = [&](const Use& use) {
        return use.buffer != operand.buffer ||
               (!use.writes() && use.tensor.layout() == output.tensor.layout() &&
                size_of(use.tensor.dtype()) == size_of(output.tensor.dtype()));
      };
      if (std::all_of(uses.begin(), uses.end(), lines_up)) return index;
    }
    return std::nullopt;
  }

  const StepGraph& graph_;
  std::vector<std::optional<size_t>> index_;
  std::vector<size_t> uses_left_;
};

size_t busiest_turn(const std::vector<Lifetime>& lifetimes, size_t turns) {
  std::vector<int64_t> in_use(turns + 1);
  for (const Lifetime& lifetime : lifetimes) {
    in_use[lifetime.first] += lifetime.bytes;
    in_use[lifetime.last + 1] -= lifetime.bytes;
  }
  std::partial_sum(in_use.begin(), in_use.end(), in_use.begin());
  return std::max_element(in_use.begin(), in_use.end()) - in_use.begin();
}

/// Only what is alive at the peak makes the arena larger, so only that is moved out of it.
void lend_hosts(Lifetimes& lifetimes, size_t turns) {
  // A step has few buffers this large, and the others would save next to nothing.
  constexpr int64_t kLeastBytes = 1 << 16;
  std::erase_if(lifetimes.hosts, [](const Host& host) { return host.bytes < kLeastBytes; });
  const size_t peak = busiest_turn(lifetimes.all, turns);
  std::vector<Lifetime*> guests;
  for (Lifetime& lifetime : lifetimes.all) {
    if (lifetime.first <= peak && peak <= lifetime.last && lifetime.bytes >= kLeastBytes)
      guests.push_back(&lifetime);
  }
  std::stable_sort(guests.begin(), guests.end(),
                   [](Lifetime* a, Lifetime* b) { return a->bytes > b->bytes; });
  for (Lifetime* guest : guests) {
    // Hosts are in the order of their first writes, so the latest are saved for those who need
    // them.
    const auto host =
        std::find_if(lifetimes.hosts.begin(), lifetimes.hosts.end(), [&](const Host& candidate) {
          return candidate.first_write > guest->last &&
                 candidate.bytes - candidate.lent >= guest->bytes;
        });
    if (host == lifetimes.hosts.end()) continue;
    guest->place = {host->buffer, host->lent};
    host->lent += guest->bytes;
  }
}

/// Returns the size of the arena.
int64_t fill_arena(std::vector<Lifetime>& lifetimes) {
  BlockPool pool;
  pool.add_segment(0, std::numeric_limits<int64_t>::max() / 2);
  std::multimap<size_t, uintptr_t> offsets_by_last_use;
  int64_t size = 0;
  for (Lifetime& lifetime : lifetimes) {
    if (lifetime.place.host) continue;
    while (!offsets_by_last_use.empty() && offsets_by_last_use.begin()->first < lifetime.first)
      pool.give_back(offsets_by_last_use.extract(offsets_by_last_use.begin()).mapped());
    const uintptr_t offset = pool.take(lifetime.bytes).value_or(0);
    offsets_by_last_use.emplace(lifetime.last, offset);
    lifetime.place.offset = static_cast<int64_t>(offset);
    size = std::max(size, lifetime.place.offset + lifetime.bytes);
  }
  return size;
}

}  // namespace

MemoryPlan plan_memory(const StepGraph& graph, const Timeline& timeline) {
  Lifetimes lifetimes(graph, timeline);
  lend_hosts(lifetimes, timeline.order.size());
  MemoryPlan plan;
  plan.arena_bytes = fill_arena(lifetimes.all);
  plan.places.resize(graph.buffers.size());
  for (const Lifetime& lifetime : lifetimes.all) {
    for (size_t buffer : lifetime.buffers) plan.places[buffer] = lifetime.place;
    plan.temporaries += std::ssize(lifetime.buffers);
    plan.temporary_bytes += lifetime.bytes * std::ssize(lifetime.buffers);
  }
  for (const Buffer& buffer : graph.buffers)
    plan.kept_bytes += buffer.kept ? buffer.kept->bytes() : 0;
  return plan;
}

}  // namespace mezzo::capturing
