#include "mezzo/ops/kernel.h"
#include "mezzo/tests/cuda/twins.h"

namespace mezzo::testing {
namespace {

TEST(CudaTwin, AUsersKernelInEachDTypeOnAGridOfThreeDimensions) {
  const auto on_cpu = [](const Tensor& x, const float* /*absent*/, const Tensor& y, double factor,
                         bool /*flag*/) { copy(y, x * factor); };
  static const Kernel kScale("scale", {.cuda = R"(
    extern "C" __global__ void __launch_bounds__(32) another(float16_t* x) { *x = fmaxf(*x, 0) * *x; }
    template <class T>
    __global__ void scale(const T* __restrict__ x, const float* absent, T* y, float factor, bool flag) {
      extern __shared__ float staged[];
      const int thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
      const int i = ((blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x) * 24 + thread;
      staged[23 - thread] = x[i];
      __syncthreads();
      y[i] = absent == nullptr && flag ? staged[23 - thread] : INFINITY;
      y[i] *= factor;
    })",
                                       .cpu = on_cpu});
  for (const DType dtype : {kFloat16, kBFloat16, kFloat32, kFloat64}) {
    expect_twins({randn({30, 24}).to(dtype)}, tolerance_of(dtype), [](const Tensors& inputs) {
      const Tensor y = empty_like(inputs[0]);
      kScale({{2, 3, 5}, {4, 3, 2}, 24 * sizeof(float)}, inputs[0], Tensor(), written(y), 0.75,
             true);
      return Tensors{y};
    });
  }
}

}  // namespace
}  // namespace mezzo::testing
