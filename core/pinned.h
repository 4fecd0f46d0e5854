#pragma once

#include "mezzo/core/tensor.h"

/// Page-locked host memory, which a GPU reads while the host carries on. An upload from it never
/// waits; a later write to that memory does, until the upload has run.
namespace mezzo {

struct Primitive;

/// Implemented by cuda/. Blocks are known by their first address.
class PinnedAllocator {
 public:
  virtual ~PinnedAllocator() = default;
  virtual std::shared_ptr<void> allocate(int64_t bytes) = 0;
  virtual bool owns(const void* block) = 0;
  /// Returns at once for memory that is not a block.
  virtual void wait_for_uploads(const void* block) = 0;
};

/// Uninitialised, and laid out like `model`. Raises if there is no GPU.
Tensor empty_pinned_like(const Tensor& model);
bool is_pinned(const Tensor& x);

/// Call this before writing to a CPU tensor through a raw pointer.
void wait_for_uploads(const Storage& storage);
/// Waits for the uploads of all that `primitive` writes.
void wait_for_uploads(const Primitive& primitive);

/// Readies memory for code outside Mezzo, which may write to it at any time.
void expose(Storage& storage);

}  // namespace mezzo
