#pragma once

#include <cstdint>
#include <string>

#include "mezzo/core/device.h"

namespace mezzo {

/// Under PyTorch's names. Sizes are in bytes.
struct GpuProperties {
  std::string name;
  /// In hexadecimal. Two devices with the same one are the same card.
  std::string uuid;
  int major = 0, minor = 0, multi_processor_count = 0, max_threads_per_multi_processor = 0,
      warp_size = 0;
  int64_t total_memory = 0, l2_cache_size = 0, shared_memory_per_block_optin = 0;
};

/// It does not start the GPU, which would take some of its memory. Raises if there is no such GPU.
GpuProperties gpu_properties(Device device);

}  // namespace mezzo
