#include "mezzo/cuda/run_any.h"

#include <set>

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
bool upload_must_finish(const Storage& source, const CudaStream& stream) {
  if (source.bytes() == 0) return false;
  if (source.is_exposed()) return is_page_locked(source.data());
  PinnedPool::get().note_upload(source.data(), stream);
  return false;
}

void queue_copy(Gpu& gpu, const prim::Transfer& transfer) {
  const Tensor& source = transfer.source;
  check(cudaMemcpyAsync(transfer.target.data(), source.data(),
                        source.numel() * size_of(source.dtype()), cudaMemcpyDefault,
                        gpu.stream().get()),
        "copy between devices");
}

/// Lets `gpu` read the memory of `source` directly. Where the machine does not allow that, or the
/// GPU has too many peers, the driver copies through the host.
void link_to(Gpu& gpu, const Gpu& source) {
  struct Links {
    std::set<const Gpu*> sources;
  };
  if (!gpu.state<Links>().sources.insert(&source).second) return;
  gpu.faults().follow(source.faults());
  const int own = card_of(gpu.device()), other = card_of(source.device());
  int is_possible = 0;
  if (own != other) check(cudaDeviceCanAccessPeer(&is_possible, own, other), "ask about a peer");
  if (is_possible != 0 && cudaDeviceEnablePeerAccess(other, 0) != cudaSuccess) cudaGetLastError();
}

/// The source's stream waits too, as its later work may overwrite or reuse what is being copied.
void copy_between_gpus(Gpu& gpu, const prim::Transfer& transfer) {
  Gpu& source = gpu_of(transfer.source.device());
  link_to(gpu, source);
  source.allocator().note_use(transfer.source.data(), source.stream().get());
  gpu.stream().wait_for(source.stream().mark());
  queue_copy(gpu, transfer);
  source.stream().wait_for(gpu.stream().mark());
}

void run(Gpu& gpu, const prim::Transfer& transfer) {
  const Tensor &source = transfer.source, &target = transfer.target;
  if (source.device().is_cuda() && target.device().is_cuda())
    return copy_between_gpus(gpu, transfer);
  if (target.device().is_cpu()) wait_for_uploads(*target.storage());
  queue_copy(gpu, transfer);
  if (source.device().is_cuda() || upload_must_finish(*source.storage(), gpu.stream()))
    gpu.stream().synchronize();
}

}  // namespace

void run_any(Gpu& gpu, const Primitive& primitive) {
  std::visit([&](const auto& specific) { run(gpu, specific); }, primitive);
}

}  // namespace mezzo::cuda
