#include "mezzo/capture/memory_plan.h"

#include <limits>
#include <map>

#include "mezzo/core/block_pool.h"

namespace mezzo::capturing {

int64_t bind_memory(std::vector<Buffer>& buffers, Device device) {
  BlockPool pool;
  pool.add_segment(0, std::numeric_limits<int64_t>::max() / 2);
  std::multimap<size_t, uintptr_t> offsets_by_last_use;
  std::vector<std::pair<Storage*, uintptr_t>> places;
  int64_t arena_bytes = 0;

  // Buffers are in the order of their first use.
  for (Buffer& buffer : buffers) {
    if (buffer.kept) buffer.stand_in->bind(buffer.kept->data(), buffer.kept);
    const int64_t bytes = round_up(buffer.stand_in->bytes(), BlockPool::kAlignment);
    if (buffer.kept || bytes == 0) continue;
    while (!offsets_by_last_use.empty() && offsets_by_last_use.begin()->first < buffer.first_use) {
      pool.give_back(offsets_by_last_use.extract(offsets_by_last_use.begin()).mapped());
    }
    const uintptr_t offset = pool.take(bytes).value_or(0);
    offsets_by_last_use.emplace(buffer.last_use, offset);
    places.emplace_back(buffer.stand_in.get(), offset);
    arena_bytes = std::max(arena_bytes, static_cast<int64_t>(offset) + bytes);
  }

  const auto arena = std::make_shared<Storage>(device, arena_bytes);
  for (const auto& [stand_in, offset] : places) stand_in->bind(arena->data() + offset, arena);
  return arena_bytes;
}

}  // namespace mezzo::capturing
