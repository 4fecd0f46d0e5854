#include "mezzo/core/block_pool.h"

#include <cstdlib>
#include <iomanip>

#include "mezzo/core/error.h"
#include "mezzo/core/shape.h"

namespace mezzo {

bool BlockPool::caching_enabled() {
  static const bool enabled = std::getenv("MEZZO_NO_CACHING") == nullptr;
  return enabled;
}

int64_t BlockPool::block_size_for(int64_t bytes) {
  MEZZO_CHECK_AS(OutOfMemoryError, bytes < (int64_t{1} << 60), "out of memory: no device holds ",
                 format_bytes(bytes));
  return caching_enabled() ? round_up(bytes, kAlignment) : bytes;
}

int64_t BlockPool::segment_size_for(int64_t bytes) {
  if (!caching_enabled()) return bytes;
  constexpr int64_t kPage = int64_t{2} << 20, kShared = 10 * kPage;
  if (bytes <= kPage / 2) return kPage;
  return bytes <= kShared / 2 ? kShared : round_up(bytes, kPage);
}

void BlockPool::add_segment(uintptr_t address, int64_t bytes) {
  blocks_.emplace(address, Block{bytes, true, true});
  free_by_size_.emplace(bytes, address);
}

std::optional<uintptr_t> BlockPool::take(int64_t bytes) {
  const auto best = free_by_size_.lower_bound({bytes, 0});
  if (best == free_by_size_.end()) return std::nullopt;
  auto entry = free_by_size_.extract(best);
  const auto [available, address] = entry.value();
  const auto block = blocks_.find(address);
  block->second.bytes = bytes;
  block->second.free = false;
  if (available > bytes) {
    blocks_.emplace_hint(std::next(block), address + bytes, Block{available - bytes, false, true});
    entry.value() = {available - bytes, address + bytes};
    free_by_size_.insert(std::move(entry));
  }
  return address;
}

BlockPool::Blocks::iterator BlockPool::split(Blocks::iterator block, int64_t first_bytes) {
  const auto& [address, whole] = *block;
  const int64_t rest = whole.bytes - first_bytes;
  free_by_size_.erase({whole.bytes, address});
  free_by_size_.insert({{first_bytes, address}, {rest, address + first_bytes}});
  block->second.bytes = first_bytes;
  return blocks_.emplace_hint(std::next(block), address + first_bytes, Block{rest, false, true});
}

bool BlockPool::take_at(uintptr_t address, int64_t bytes) {
  auto block = blocks_.upper_bound(address);
  if (block == blocks_.begin()) return false;
  --block;
  const auto before = static_cast<int64_t>(address - block->first);
  if (!block->second.free || before + bytes > block->second.bytes) return false;
  if (before > 0) block = split(block, before);
  if (block->second.bytes > bytes) split(block, bytes);
  free_by_size_.erase({bytes, address});
  block->second.free = false;
  return true;
}

bool BlockPool::continues_segment(Blocks::iterator block) const {
  return block != blocks_.end() && !block->second.starts_segment;
}

void BlockPool::absorb_next(Blocks::iterator block) {
  const auto next = std::next(block);
  block->second.bytes += next->second.bytes;
  blocks_.erase(next);
}

int64_t BlockPool::give_back(uintptr_t address) {
  auto block = blocks_.find(address);
  const int64_t bytes = block->second.bytes;
  block->second.free = true;
  if (const auto next = std::next(block); continues_segment(next) && next->second.free) {
    free_by_size_.erase({next->second.bytes, next->first});
    absorb_next(block);
  }
  if (continues_segment(block) && std::prev(block)->second.free) {
    --block;
    free_by_size_.erase({block->second.bytes, block->first});
    absorb_next(block);
  }
  free_by_size_.emplace(block->second.bytes, block->first);
  return bytes;
}

std::vector<std::pair<uintptr_t, int64_t>> BlockPool::remove_free_segments() {
  std::vector<std::pair<uintptr_t, int64_t>> segments;
  for (auto block = blocks_.begin(); block != blocks_.end();) {
    const auto& [address, state] = *block;
    if (state.free && state.starts_segment && !continues_segment(std::next(block))) {
      segments.emplace_back(address, state.bytes);
      free_by_size_.erase({state.bytes, address});
      block = blocks_.erase(block);
    } else {
      ++block;
    }
  }
  return segments;
}

std::string format_bytes(int64_t bytes) {
  constexpr double kMiB = 1 << 20, kGiB = 1 << 30;
  const auto value = static_cast<double>(bytes);
  return concat(std::fixed, std::setprecision(1), value / (value >= kGiB ? kGiB : kMiB),
                value >= kGiB ? " GiB" : " MiB");
}

}  // namespace mezzo
