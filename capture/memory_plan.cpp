#include "mezzo/capture/memory_plan.h"

#include <limits>
#include <map>

#include "mezzo/core/block_pool.h"

namespace mezzo::capturing {
namespace {

struct Temporary {
  Storage* stand_in;
  size_t last_use;
  uintptr_t offset = 0;
};

/// By the position of their first use.
std::multimap<size_t, Temporary> temporaries_of(const StepGraph& graph) {
  std::multimap<size_t, Temporary> temporaries;
  for (size_t i = 0; i < graph.buffers.size(); ++i) {
    const Buffer& buffer = graph.buffers[i];
    std::vector<size_t> uses = graph.readers(i);
    uses.insert(uses.end(), graph.writers(i).begin(), graph.writers(i).end());
    if (buffer.kept || uses.empty() || buffer.stand_in->bytes() == 0) continue;
    const auto [first, last] = std::minmax_element(uses.begin(), uses.end());
    temporaries.emplace(*first, Temporary{buffer.stand_in.get(), *last});
  }
  return temporaries;
}

}  // namespace

MemoryPlan bind_memory(const StepGraph& graph, Device device) {
  MemoryPlan plan;
  for (const Buffer& buffer : graph.buffers) {
    if (!buffer.kept) continue;
    buffer.stand_in->bind(buffer.kept->data(), buffer.kept);
    plan.kept_bytes += buffer.kept->bytes();
  }

  BlockPool pool;
  pool.add_segment(0, std::numeric_limits<int64_t>::max() / 2);
  std::multimap<size_t, Temporary> temporaries = temporaries_of(graph);
  std::multimap<size_t, uintptr_t> offsets_by_last_use;
  for (auto& [first_use, temporary] : temporaries) {
    while (!offsets_by_last_use.empty() && offsets_by_last_use.begin()->first < first_use) {
      pool.give_back(offsets_by_last_use.extract(offsets_by_last_use.begin()).mapped());
    }
    const int64_t bytes = round_up(temporary.stand_in->bytes(), BlockPool::kAlignment);
    temporary.offset = pool.take(bytes).value_or(0);
    offsets_by_last_use.emplace(temporary.last_use, temporary.offset);
    plan.temporary_bytes += bytes;
    plan.arena_bytes = std::max(plan.arena_bytes, static_cast<int64_t>(temporary.offset) + bytes);
  }
  plan.temporaries = std::ssize(temporaries);

  const auto arena = std::make_shared<Storage>(device, plan.arena_bytes);
  for (const auto& [first_use, temporary] : temporaries)
    temporary.stand_in->bind(arena->data() + temporary.offset, arena);
  return plan;
}

}  // namespace mezzo::capturing
