#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

namespace mezzo {

struct MemoryStats {
  /// Bytes in use and bytes taken from the system, each with the most that it has been.
  int64_t allocated = 0, peak = 0, reserved = 0, peak_reserved = 0;

  void add_allocated(int64_t bytes) {
    allocated += bytes;
    if (allocated > peak) peak = allocated;
  }
  void add_reserved(int64_t bytes) {
    reserved += bytes;
    if (reserved > peak_reserved) peak_reserved = reserved;
  }
};

/// Best-fit bookkeeping of address ranges, which splits blocks and joins free neighbours. It never
/// touches memory, so both allocators and the memory planner use it. Not thread-safe.
class BlockPool {
 public:
  static constexpr int64_t kAlignment = 256;

  /// False if MEZZO_NO_CACHING is set. Allocators then give each tensor a segment of its exact
  /// size and free it at once, so that memory checkers see every stray access.
  static bool caching_enabled();
  static int64_t block_size_for(int64_t bytes);
  /// How much to take from the system when no free block holds `bytes`.
  static int64_t segment_size_for(int64_t bytes);

  void add_segment(uintptr_t address, int64_t bytes);
  /// The address of a block of `bytes`, from block_size_for, if a free one is large enough.
  std::optional<uintptr_t> take(int64_t bytes);
  /// Takes the block of `bytes` at `address`, if all of it is free.
  bool take_at(uintptr_t address, int64_t bytes);
  /// Returns the size of the block.
  int64_t give_back(uintptr_t address);
  /// Forgets the segments of which nothing is in use, and returns their addresses and sizes.
  std::vector<std::pair<uintptr_t, int64_t>> remove_free_segments();

 private:
  struct Block {
    int64_t bytes;
    bool starts_segment;
    bool free;
  };
  using Blocks = std::map<uintptr_t, Block>;

  /// Divides a free block, and returns its second part.
  Blocks::iterator split(Blocks::iterator block, int64_t first_bytes);
  bool continues_segment(Blocks::iterator block) const;
  void absorb_next(Blocks::iterator block);

  Blocks blocks_;
  std::set<std::pair<int64_t, uintptr_t>> free_by_size_;
};

/// For messages, as in "1.5 GiB".
std::string format_bytes(int64_t bytes);

}  // namespace mezzo
