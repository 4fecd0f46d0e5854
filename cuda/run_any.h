#pragma once

#include "mezzo/cuda/runtime/gpu.h"

namespace mezzo {
struct Primitive;
}

namespace mezzo::cuda {

/// Queues a primitive on this thread's stream.
void run_any(Gpu& gpu, const Primitive& primitive);

}  // namespace mezzo::cuda
