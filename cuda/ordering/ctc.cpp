#include "mezzo/cuda/jit/sizes.h"
#include "mezzo/cuda/primitives.h"

namespace mezzo::cuda {

void run(Launcher& gpu, const prim::CtcPaths& paths) {
  constexpr int64_t kMostThreads = 1024, kMostSharedBytes = 48 << 10;
  const DType dtype = paths.table.dtype();
  const int64_t states = paths.table.size(2), bytes = 2 * states * size_of(dtype);
  const bool shares = bytes <= kMostSharedBytes;
  const auto source = [&] {
    return KernelSource{include("ctc.cuh"),
                        concat("ctc_paths<", source_type(dtype), ", ", shares, '>')};
  };
  gpu.launch(KernelKey(paths.kName, dtype, shares), source,
             {.blocks = paths.table.size(1),
              .threads = static_cast<int>(std::min(round_up(states, kWarp), kMostThreads)),
              .shared_bytes = shares ? bytes : 0},
             Arguments().add(paths.emissions, paths.skips, paths.lengths, paths.last_states,
                             paths.table, paths.emissions.size(0), states, paths.forwards));
}

}  // namespace mezzo::cuda
