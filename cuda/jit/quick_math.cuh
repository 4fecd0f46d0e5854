#pragma once

#include "math.cuh"
#include "tensor_cores.cuh"

// A `Formula` that is generated in this namespace finds these in place of those of math.cuh. They
// are off by about a millionth, which is nothing beside the rounding of a 16-bit result, and have
// no branch that keeps a warp from working on several elements at once.
namespace quick::op {

using namespace ::op;

__device__ inline float exp(float x) { return fast_exp2(x * kLog2e); }
__device__ inline float div(float a, float b) {
  asm("div.full.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

}  // namespace quick::op
