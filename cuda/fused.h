#pragma once

#include "mezzo/core/primitives/fused.h"
#include "mezzo/cuda/gpu.h"

namespace mezzo::cuda {

void run(Gpu& gpu, const prim::RectifiedMatmul& product);
void run(Gpu& gpu, const prim::MatmulAndMap& fused);
void run(Gpu& gpu, const prim::TallProducts& batch);

void run(Launcher& gpu, const prim::CrossEntropyAndMap& fused);

}  // namespace mezzo::cuda
