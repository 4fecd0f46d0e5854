#pragma once

#include "mezzo/core/primitives/float8.h"
#include "mezzo/cuda/runtime/gpu.h"

/// The kernels that cast to 8 bits. `guess` is any number; it names the place where they remember
/// the scales, so a call is quickest if the last with that number had the same.
namespace mezzo::cuda {

/// Each cast of a graph has a number of its own. Others go by their memory, which tends to repeat.
uint64_t guess_for(Gpu& gpu, const prim::Quantize& work);

/// The answer of Float8Support::speeds_up, on a GPU of this `architecture`.
bool float8_pays(int architecture, int64_t rows, int64_t inputs, int64_t outputs);

void launch_quantize(Launcher& gpu, const prim::Quantize& work, uint64_t guess);

/// False, with nothing done, if the kernel does not suit the region or the GPU.
bool launch_scaled_region(Launcher& gpu, const prim::ScaledRegion& region, uint64_t guess);

}  // namespace mezzo::cuda
