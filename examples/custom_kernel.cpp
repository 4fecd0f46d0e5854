// An op with kernels of your own: the squared ReLU, in CUDA and for the CPU. It has a gradient,
// follows autocast, and runs inside a captured step, where it is checked against Mezzo's own ops.

#include <iostream>

#include "mezzo/mezzo.h"

namespace {

using namespace mezzo;

constexpr const char* kSource = R"(
template <class T>
__global__ void squared_relu(const T* x, T* y, int64_t count) {
  const int64_t i = blockIdx.x * int64_t{blockDim.x} + threadIdx.x;
  if (i < count) y[i] = fmaxf(x[i], 0) * x[i];
}
template <class T>
__global__ void squared_relu_gradient(const T* grad, const T* x, T* result, int64_t count) {
  const int64_t i = blockIdx.x * int64_t{blockDim.x} + threadIdx.x;
  if (i < count) result[i] = 2 * fmaxf(x[i], 0) * grad[i];
})";

void forward_on_cpu(const float* x, float* y, int64_t count) {
  for (int64_t i = 0; i < count; ++i) y[i] = std::max(x[i], 0.F) * x[i];
}
void gradient_on_cpu(const float* grad, const float* x, float* result, int64_t count) {
  for (int64_t i = 0; i < count; ++i) result[i] = 2 * std::max(x[i], 0.F) * grad[i];
}

Tensor squared_relu(const Tensor& input) {
  static const Kernel kForward("squared_relu", {.cuda = kSource, .cpu = forward_on_cpu});
  static const Kernel kGradient("squared_relu_gradient", {.cuda = kSource, .cpu = gradient_on_cpu});
  static const Op kOp("squared_relu", amp::Rule::kLow);

  const Tensor x = input.to(kOp.dtype_for(input)), y = empty_like(x);
  kForward(Launch::over(x.numel()), x, written(y), x.numel());
  return record(kOp.name, y, {x}, [x = save(x)](const Tensor& grad) {
    Tensor result = empty_like(grad);
    kGradient(Launch::over(grad.numel()), grad, x.get(), written(result), grad.numel());
    return result;
  });
}

}  // namespace

int main() try {
  const Device device = cuda_is_available() ? kCUDA : kCPU;
  nn::Linear layer(64, 64);
  layer.to(device);
  const auto gradient_with = [&](const auto& activation, const Tensor& x) {
    const amp::Autocast autocast(device, device.is_cuda() ? kFloat16 : kFloat32);
    return autograd::grad({activation(layer(x)).sum()}, {layer.weight})[0];
  };
  const auto step = capture([&](const Tensor& x) { return gradient_with(squared_relu, x); });

  double error = 0;
  for (int i = 0; i < 10; ++i) {
    const Tensor x = randn({32, 64}, device);
    const Tensor expected = gradient_with([](const Tensor& h) { return h.relu().square(); }, x);
    error += ((step(x) - expected).norm() / expected.norm()).item<double>() / 10;
  }
  std::cout << "on " << device << " replayed " << step.stats().replayed << " error " << error
            << '\n';
} catch (const std::exception& error) {
  std::cerr << "custom_kernel: " << error.what() << '\n';
  return 1;
}
