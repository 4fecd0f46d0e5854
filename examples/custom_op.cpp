// An op of your own: the snake activation, x + sin(ax)^2 / a. Its value and its gradients are each
// one kernel, on any device and in any dtype, and `capture` fuses them with their neighbours.

#include <iostream>

#include "mezzo/autograd/tape.h"
#include "mezzo/core/map.h"
#include "mezzo/ops/ops.h"

namespace {

using namespace mezzo;

Tensor snake(const Tensor& x, const Tensor& frequency) {
  const Tensor y =
      map([](Expr v, Expr a) { return v + sin(a * v) * sin(a * v) / a; }, x, frequency);
  const auto backward = [x = save(x), frequency = save(frequency)](const Tensor& grad) {
    const auto by_x = [](Expr g, Expr v, Expr a) { return g * (1 + sin(2 * a * v)); };
    const auto by_frequency = [](Expr g, Expr v, Expr a) {
      return g * (v * sin(2 * a * v) - sin(a * v) * sin(a * v) / a) / a;
    };
    // The engine sums each gradient down to its input's shape.
    return Tensors{map(by_x, grad, x.get(), frequency.get()),
                   map(by_frequency, grad, x.get(), frequency.get())};
  };
  return record("snake", y, {x, frequency}, backward);
}

}  // namespace

int main() try {
  const Device device = cuda_is_available() ? kCUDA : kCPU;
  const Tensor x = randn({8, 4}, kFloat64, device).requires_grad_();
  const Tensor frequency = (rand({4}, kFloat64, device) + 0.5).requires_grad_();

  const Tensor wave = sin(frequency * x);
  const Tensors expected = autograd::grad({(x + wave * wave / frequency).sum()}, {x, frequency});
  const Tensors found = autograd::grad({snake(x, frequency).sum()}, {x, frequency});
  const Tensor error = abs(found[0] - expected[0]).sum() + abs(found[1] - expected[1]).sum();
  std::cout << "error " << error.item<double>() << '\n';
} catch (const std::exception& error) {
  std::cerr << "custom_op: " << error.what() << '\n';
  return 1;
}
