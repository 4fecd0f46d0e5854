#include "mezzo/core/pinned.h"

#include <pthread.h>

#include "mezzo/core/backend.h"
#include "mezzo/core/current_gpu.h"
#include "mezzo/core/nominal_layout.h"
#include "mezzo/core/primitives.h"

namespace mezzo {
namespace {

/// Null until something is pinned, so that other programs pay nothing and never start CUDA.
std::atomic<PinnedAllocator*> allocator_in_use = nullptr;

PinnedAllocator& allocator() {
  static PinnedAllocator& made = []() -> PinnedAllocator& {
    allocator_in_use = &backend(current_gpu()).pinned_allocator();
    // A forked worker cannot use CUDA, and has no uploads of its own.
    pthread_atfork(nullptr, nullptr, [] { allocator_in_use = nullptr; });
    return *allocator_in_use;
  }();
  return made;
}

class Writes : public Fields {
  void on_tensor(Tensor& tensor, Access access) override {
    if (access != Access::kRead) wait_for_uploads(*tensor.storage());
  }
};

}  // namespace

Tensor empty_pinned_like(const Tensor& model) {
  const int64_t bytes = model.numel() * size_of(model.dtype());
  const std::shared_ptr<void> block = allocator().allocate(std::max<int64_t>(bytes, 1));
  const Shape& shape = model.shape();
  return {std::make_shared<Storage>(kCPU, bytes, block.get(), block),
          model.dtype(),
          {shape, strides_like(shape, nominal_layout(model).strides)}};
}

bool is_pinned(const Tensor& x) {
  PinnedAllocator* pinned = allocator_in_use;
  return pinned != nullptr && !x.storage()->lacks_memory() && pinned->owns(x.storage()->data());
}

void wait_for_uploads(const Storage& storage) {
  if (PinnedAllocator* pinned = allocator_in_use) pinned->wait_for_uploads(storage.data());
}

void wait_for_uploads(const Primitive& primitive) {
  if (allocator_in_use == nullptr) return;
  Writes writes;
  visit_fields(const_cast<Primitive&>(primitive), writes);
}

void expose(Storage& storage) {
  storage.expose();
  wait_for_uploads(storage);
}

}  // namespace mezzo
