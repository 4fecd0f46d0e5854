#pragma once

#include "mezzo/core/communicator.h"
#include "mezzo/cuda/gpu.h"

namespace mezzo::cuda {

inline void run(Gpu& /*gpu*/, const prim::Collective& collective) {
  collective.communicator->run(collective);
}

}  // namespace mezzo::cuda
