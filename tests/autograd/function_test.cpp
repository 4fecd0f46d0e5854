#include "mezzo/autograd/function.h"

#include "mezzo/autograd/checkpoint.h"
#include "mezzo/autograd/hooks.h"
#include "mezzo/tests/support.h"

namespace mezzo::testing {
namespace {

struct Rounding : autograd::Function {
  Rounding() : Function("rounding") {}
  Tensors forward(const Tensors& x) override {
    save_for_backward(x);
    return {round(x[0])};
  }
};

struct ClippedRounding : Rounding {
  explicit ClippedRounding(double limit) : limit(limit) {}
  Tensors backward(const Tensors& grads) override {
    return {grads[0] * (abs(saved_tensors()[0]) < limit)};
  }
  double limit;
};

TEST(Function, UsesItsOwnGradient) {
  const Tensor x = tensor<float>({0.4F, 2.6F}).requires_grad_();
  const HookHandle doubling = autograd::register_hook(x, [](const Tensor& g) { return g * 2; });
  autograd::apply<ClippedRounding>({x}, 1.0)[0].sum().backward();
  doubling.remove();
  x.sum().backward();
  EXPECT_EQ(to_vector<float>(x.grad()), (std::vector<float>{3, 1}));
}

TEST(Function, RaisesWithoutABackward) {
  const Tensor y = autograd::apply<Rounding>({ones({}).requires_grad_()})[0];
  EXPECT_EQ(message_of([&] { y.backward(); }),
            "rounding: a gradient is needed, but this function has no backward");
}

TEST(Checkpoint, KeepsOnlyItsResult) {
  const Tensor x = rand({1024}).requires_grad_();
  const auto chain = [](const Tensors& in) { return Tensors{sin(sin(sin(sin(in[0]))))}; };
  const int64_t before = backend(kCPU).memory_stats().allocated;
  const Tensor y = autograd::checkpoint(chain, {x})[0];
  EXPECT_EQ(backend(kCPU).memory_stats().allocated - before, x.storage()->bytes());
  y.sum().backward();
  EXPECT_TRUE(close(x.grad(), autograd::grad({chain({x})[0].sum()}, {x})[0]));
}

}  // namespace
}  // namespace mezzo::testing
