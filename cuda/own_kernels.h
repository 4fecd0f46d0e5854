#pragma once

#include "mezzo/core/primitives/basic.h"
#include "mezzo/cuda/launcher.h"

/// The basic primitives that run on Mezzo's own kernels.
namespace mezzo::cuda {

void run(Launcher& gpu, const prim::Map& map);
void run(Launcher& gpu, const prim::MapEach& each);
void run(Launcher& gpu, const prim::Reduce& reduce);
void run(Launcher& gpu, const prim::Gather& gather);
void run(Launcher& gpu, const prim::Scatter& scatter);
void run(Launcher& gpu, const prim::CrossEntropy& loss);
void run(Launcher& gpu, const prim::Assert& check);

/// Keeps the stream busy for a while.
void spin(Launcher& gpu, int64_t cycles);

}  // namespace mezzo::cuda
