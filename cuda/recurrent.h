#pragma once

#include "mezzo/core/primitives/recurrent.h"
#include "mezzo/cuda/gpu.h"

namespace mezzo::cuda {

void run(Gpu& gpu, const prim::Recurrence& forward);
void run(Gpu& gpu, const prim::RecurrenceBackward& backward);
int64_t reserve_bytes(Gpu& gpu, const prim::RecurrentStack& stack);

}  // namespace mezzo::cuda
