#pragma once

#include "mezzo/core/primitives/recurrent.h"
#include "mezzo/cuda/gpu.h"

namespace mezzo::cuda {

void run(Gpu& gpu, const prim::Recurrence& forward);
void run(Gpu& gpu, const prim::RecurrenceBackward& backward);
int64_t reserve_bytes(Gpu& gpu, const prim::RecurrentStack& stack);

void run(Launcher& gpu, const prim::CellLoop& forward);
void run(Launcher& gpu, const prim::CellLoopBackward& backward);
/// Whether the two above have kernels for every layer of `stack`. Others run step by step.
bool has_cell_kernels(const Launcher& gpu, const prim::RecurrentStack& stack);

}  // namespace mezzo::cuda
