#pragma once

#include <mutex>
#include <unordered_map>

#include "mezzo/core/block_pool.h"
#include "mezzo/core/pinned.h"
#include "mezzo/cuda/runtime/streams.h"

namespace mezzo::cuda {

/// Caches pinned memory for all GPUs, since pinning takes far longer than a copy. A block is not
/// reused until the uploads that read it have run.
class PinnedPool : public PinnedAllocator {
 public:
  static PinnedPool& get();

  std::shared_ptr<void> allocate(int64_t bytes) override;
  bool owns(const void* block) override;
  void wait_for_uploads(const void* block) override;

  /// Notes an upload that has just been queued, if `block` is from this pool.
  void note_upload(const void* block, const CudaStream& stream);
  void empty_cache();

 private:
  /// The last upload on each stream. Shared, so that one can be waited for without the lock.
  using Uploads = std::unordered_map<const CudaStream*, std::shared_ptr<OwnedEvent>>;

  void collect_released();

  std::mutex mutex_;
  BlockPool pool_;
  std::unordered_map<const void*, Uploads> in_use_;
  std::vector<std::pair<const void*, Uploads>> released_;
};

}  // namespace mezzo::cuda
