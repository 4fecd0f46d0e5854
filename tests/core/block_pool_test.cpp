#include <map>
#include <random>

#include "mezzo/tests/support.h"

namespace mezzo::testing {
namespace {

TEST(BlockPool, BlocksNeverOverlapAndRejoin) {
  constexpr int64_t kSegment = 1 << 20;
  BlockPool pool;
  // Neighbours in the address space, which must never be joined.
  pool.add_segment(0, kSegment);
  pool.add_segment(kSegment, kSegment);
  std::mt19937 random(2);
  std::map<uintptr_t, int64_t> live;
  for (int i = 0; i < 5000; ++i) {
    const auto bytes = static_cast<int64_t>(1 + random() % 200) * BlockPool::kAlignment;
    const std::optional<uintptr_t> address = random() % 3 > 0 ? pool.take(bytes) : std::nullopt;
    if (address) {
      const auto next = live.lower_bound(*address);
      ASSERT_TRUE(next == live.end() || *address + bytes <= next->first);
      ASSERT_TRUE(next == live.begin() ||
                  std::prev(next)->first + std::prev(next)->second <= *address);
      ASSERT_EQ(*address / kSegment, (*address + bytes - 1) / kSegment);
      live[*address] = bytes;
    } else if (!live.empty()) {
      const auto victim = std::next(live.begin(), static_cast<int64_t>(random() % live.size()));
      ASSERT_EQ(pool.give_back(victim->first), victim->second);
      live.erase(victim);
    }
  }
  for (const auto& [address, bytes] : live) pool.give_back(address);
  EXPECT_EQ(pool.remove_free_segments().size(), 2);
}

MEZZO_ON_EACH_DEVICE(Memory);

TEST_P(Memory, FreedBlocksAreReused) {
  if (!BlockPool::caching_enabled()) GTEST_SKIP() << "MEZZO_NO_CACHING is set";
  empty({1 << 22}, kFloat32, device());
  const MemoryStats before = backend(device()).memory_stats();
  for (int i = 0; i < 10; ++i) empty({(1 << 22) - 1000 * i}, kFloat32, device());
  EXPECT_EQ(backend(device()).memory_stats().reserved, before.reserved);
  EXPECT_EQ(backend(device()).memory_stats().allocated, before.allocated);
}

}  // namespace
}  // namespace mezzo::testing
