#include "mezzo/cuda/runtime/runtime.h"

#include <cuda.h>

namespace mezzo::cuda {

bool has_context(int index) noexcept {
  static const auto get_state = [] {
    constexpr unsigned kSinceVersion = 7000;
    void* function = nullptr;
    cudaGetDriverEntryPointByVersion("cuDevicePrimaryCtxGetState", &function, kSinceVersion,
                                     cudaEnableDefault);
    return reinterpret_cast<decltype(&cuDevicePrimaryCtxGetState)>(function);
  }();
  unsigned flags = 0;
  int is_active = 0;
  return get_state != nullptr && get_state(index, &flags, &is_active) == CUDA_SUCCESS &&
         is_active != 0;
}

}  // namespace mezzo::cuda
