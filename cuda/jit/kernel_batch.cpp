#include "mezzo/cuda/jit/kernel_batch.h"

#include <thread>

#include "mezzo/core/backend.h"
#include "mezzo/core/origin.h"

namespace mezzo::cuda {

void KernelBatch::add(const std::function<void()>& work) {
  const BackendScope in_backend;
  const Recorder::Scope recorded(this);
  try {
    work();
  } catch (const std::exception&) {
    return;  // The same work raises again when it runs, in its own turn.
  }
}

bool KernelBatch::take(Primitive& primitive, Device /*device*/, const Hazards& /*hazards*/) {
  add(primitive);
  return true;
}

void KernelBatch::launch(const KernelKey& key, const std::function<KernelSource()>& source,
                         Grid grid, const Arguments& /*arguments*/) {
  if (grid.blocks > 0 && !gpu_.has_kernel(key) && !wanted_.contains(key.bytes()))
    wanted_.try_emplace(key.bytes(), key, source());
}

void KernelBatch::compile() {
  if (wanted_.empty()) return;
  const ActivityScope activity(Activity::kPreparing, "compile a kernel");
  std::vector<std::pair<KernelKey, KernelSource>> kernels;
  for (auto& [bytes, kernel] : std::exchange(wanted_, {})) kernels.push_back(std::move(kernel));
  std::vector<std::optional<CompiledKernel>> compiled(kernels.size());
  std::atomic<size_t> next = 0;
  const auto work = [&] {
    for (size_t i = next++; i < kernels.size(); i = next++) {
      try {
        compiled[i] = cuda::compile(kernels[i].second, architecture());
      } catch (const std::exception&) {
        continue;  // Its launch raises, if it comes to one.
      }
    }
  };
  {
    std::vector<std::jthread> helpers;
    while (helpers.size() + 1 < std::min<size_t>(kernels.size(), get_num_threads()))
      helpers.emplace_back(work);
    work();
  }
  for (size_t i = 0; i < kernels.size(); ++i) {
    if (const std::optional<CompiledKernel>& kernel = compiled[i])
      gpu_.add_kernel(kernels[i].first, *kernel);
  }
}

}  // namespace mezzo::cuda
