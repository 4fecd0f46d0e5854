#pragma once

#include <memory>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "mezzo/core/memory_account.h"
#include "mezzo/cuda/runtime/runtime.h"

namespace mezzo::cuda {

/// Caches device memory, since cudaMalloc and cudaFree wait for the device. Each stream has a pool
/// of its own: a freed block can be reused there at once, as the stream orders old and new work.
class Allocator : public MemoryAccount {
 public:
  explicit Allocator(Device device) : device_(device) {}

  void* allocate(int64_t bytes, cudaStream_t stream);
  void release(void* data) noexcept;
  /// Notes that `stream` uses the block around `data`, which is then not reused until that work has
  /// run.
  void note_use(void* data, cudaStream_t stream);
  /// Makes `stream` wait for the others that have used these blocks. A graph reuses its memory
  /// without releasing it.
  void order_after_other_users(const std::set<void*>& addresses, cudaStream_t stream);

  /// Memory that graphs have recorded as their scratch. It counts as allocated until it dies.
  class Reserve {
   public:
    explicit Reserve(Allocator& allocator) : allocator_(allocator) {}
    Reserve(const Reserve&) = delete;
    Reserve& operator=(const Reserve&) = delete;
    ~Reserve();

    /// Lets `stream` allocate from it, while a graph is recorded there.
    void lend_to(cudaStream_t stream);
    /// Takes all of that stream's pool, of which nothing may be in use.
    void take_from(cudaStream_t stream);

   private:
    Allocator& allocator_;
    std::vector<std::pair<uintptr_t, int64_t>> segments_;
  };

  void empty_cache();

 private:
  struct Block {
    int64_t bytes;
    cudaStream_t home;
    std::vector<cudaStream_t> other_users;
  };
  struct Waiting {
    void* data;
    cudaStream_t home;
    std::vector<OwnedEvent> events;
  };

  Block* block_around(void* data);
  void add_segment(BlockPool& pool, int64_t bytes);
  void give_back(void* data, cudaStream_t home);
  void collect_waiting();
  void free_unused_segments();

  Device device_;
  std::unordered_map<cudaStream_t, BlockPool> pools_;
  std::map<void*, Block> in_use_;
  /// A graph will use the addresses in these pools, although they are free now.
  std::unordered_set<cudaStream_t> recording_;
  std::vector<Waiting> waiting_;
};

}  // namespace mezzo::cuda
