#include "mezzo/cuda/run_any.h"

#include "mezzo/core/backend.h"
#include "mezzo/core/primitives.h"
#include "mezzo/cuda/primitives.h"
#include "mezzo/cuda/runtime/pinned_pool.h"

namespace mezzo::cuda {
namespace {

bool is_page_locked(const void* data) {
  cudaPointerAttributes attributes{};
  check(cudaPointerGetAttributes(&attributes, data), "describe memory");
  return attributes.type == cudaMemoryTypeHost;
}

/// The driver stages pageable memory before it returns, but reads page-locked memory later. Mezzo's
/// own writes then wait for the upload; where others can write, the upload must be waited for now.
bool upload_must_finish(const Storage& source, cudaStream_t stream) {
  if (source.bytes() == 0) return false;
  if (source.is_exposed()) return is_page_locked(source.data());
  PinnedPool::get().note_upload(source.data(), stream);
  return false;
}

void run(Gpu& gpu, const prim::Transfer& transfer) {
  const Tensor &source = transfer.source, &target = transfer.target;
  // Between two GPUs the copy is queued on the target's stream, unseen by the source's allocator.
  const bool between_gpus = source.device().is_cuda() && target.device().is_cuda();
  if (between_gpus) backend(source.device()).current_stream().synchronize();
  if (target.device().is_cpu()) wait_for_uploads(*target.storage());
  check(cudaMemcpyAsync(target.data(), source.data(), source.numel() * size_of(source.dtype()),
                        cudaMemcpyDefault, gpu.stream().get()),
        "copy between devices");
  if (source.device().is_cuda() || upload_must_finish(*source.storage(), gpu.stream().get()))
    gpu.stream().synchronize();
}

}  // namespace

void run_any(Gpu& gpu, const Primitive& primitive) {
  std::visit([&](const auto& specific) { run(gpu, specific); }, primitive);
}

}  // namespace mezzo::cuda
