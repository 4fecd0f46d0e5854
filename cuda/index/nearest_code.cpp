#include "mezzo/cuda/jit/sizes.h"
#include "mezzo/cuda/primitives.h"

namespace mezzo::cuda {

void run(Launcher& gpu, const prim::NearestCode& search) {
  // As in cuda/index/nearest_code.cuh.
  constexpr int64_t kTile = 64, kDeepestStep = 16;
  const int64_t count = search.rows.size(0), width = search.rows.size(1);
  const int64_t step = power_of_two_from(std::clamp<int64_t>(width, 1, kDeepestStep));
  const auto source = [&] {
    return KernelSource{include("nearest_code.cuh"),
                        concat("nearest_code<", source_type(search.rows.dtype()), ", ",
                               source_type(search.codes.dtype()), ", ", step, '>')};
  };
  gpu.launch(KernelKey(search.kName, search.rows.dtype(), search.codes.dtype(), step), source,
             {ceil_div(count, kTile)},
             Arguments().add(search.rows, search.codes, search.nearest, count, search.codes.size(0),
                             width));
}

}  // namespace mezzo::cuda
