#include "mezzo/tests/support.h"

namespace mezzo::testing {
namespace {

Tensor long_chain(const Tensor& x) {
  Tensor y = x;
  for (int i = 0; i < 500'000; ++i) y = y * 1.0 + 1e-6;
  return y;
}

TEST(Engine, WalksAMillionNodes) {
  const Tensor x = ones({}).requires_grad_();
  long_chain(x).backward();
  EXPECT_EQ(x.grad().item<float>(), 1);
}

TEST(Engine, DropsAMillionNodesWithoutABackwardPass) {
  const Tensor x = ones({}).requires_grad_();
  long_chain(x);
  EXPECT_EQ(x.handle().use_count(), 1);
}

TEST(Engine, WalksALongChainOfSliceWrites) {
  const Tensor x = ones({}).requires_grad_(), total = zeros({3});
  for (int i = 0; i < 60'000; ++i) total[i % 3] += x;
  total.sum().backward();
  EXPECT_EQ(x.grad().item<float>(), 60'000);
}

TEST(Engine, GradLeavesTheLeavesAlone) {
  const Tensor x = full({}, 3).requires_grad_(), unused = ones({}).requires_grad_();
  const Tensor middle = x * x;
  const Tensors gradients = autograd::grad({middle * x}, {x, middle, unused});
  EXPECT_EQ(gradients[0].item<float>(), 27);
  EXPECT_EQ(gradients[1].item<float>(), 3);
  EXPECT_FALSE(gradients[2].defined());
  EXPECT_FALSE(x.grad().defined());
}

TEST(Engine, FreesSavedTensorsAsItGoes) {
  const Tensor x = ones({1000}).requires_grad_();
  const int64_t before = backend(kCPU).memory_stats().allocated;
  const Tensor loss = exp(exp(exp(x))).sum();
  loss.backward();
  x.set_grad({});
  EXPECT_LE(backend(kCPU).memory_stats().allocated - before, BlockPool::kAlignment);
}

}  // namespace
}  // namespace mezzo::testing
