#include "mezzo/cuda/own_kernels.h"

namespace mezzo::cuda {

void run(Launcher& gpu, const prim::CrossEntropy& loss) {
  const Tensor& logits = loss.logits;
  const auto source = [&] {
    return KernelSource{include("cross_entropy.cuh"),
                        concat("cross_entropy<", source_type(logits.dtype()), ", ",
                               source_type(loss.losses.dtype()), '>')};
  };
  constexpr int64_t kWarp = 32, kClassesPerThread = 32;
  const auto threads = static_cast<int>(
      std::min<int64_t>(round_up(ceil_div(logits.size(1), kClassesPerThread), kWarp), 256));
  gpu.launch(
      KernelKey(loss.kName, logits.dtype()), source, {logits.size(0), threads},
      Arguments().add(logits, logits.size(1), logits.stride(0), loss.targets, loss.ignore_index,
                      loss.losses, loss.peaks, loss.log_sums, loss.kName, gpu.fault_log()));
}

}  // namespace mezzo::cuda
