#include "mezzo/amp/autocast.h"
#include "mezzo/autograd/tape.h"
#include "mezzo/core/primitives.h"
#include "mezzo/core/recorder.h"
#include "mezzo/nn/nn.h"
#include "mezzo/optim/sgd.h"
#include "mezzo/tests/support.h"

namespace mezzo::testing {
namespace {

struct Counter : Recorder {
  void add(Primitive /*primitive*/, Device /*device*/) override { ++primitives; }
  void add_constant(const Tensor& /*tensor*/, std::span<const std::byte> /*contents*/) override {}
  void abandon(const std::string& /*reason*/) override { ++host_reads; }
  int primitives = 0, host_reads = 0;
};

MEZZO_ON_EACH_DEVICE(HalfCopies);

TEST_P(HalfCopies, ASteadyStepCastsNothingAndNeverWaits) {
  const auto count_step = [](DType dtype) {
    nn::Linear layer(16, 8);
    layer.to(device());
    optim::SGD optimizer(layer.parameters(), {.lr = 0.1});
    amp::GradScaler scaler;
    const Tensor x = randn({4, 16}, dtype, device());
    std::optional<Counter> counter;
    for (int i = 0; i < 2; ++i) {
      const Recorder::Scope scope(&counter.emplace());
      const amp::Autocast autocast(device(), dtype);
      optimizer.zero_grad();
      scaler.scale(cross_entropy(layer(x), zeros({4}, kInt64, device()))).backward();
      scaler.step(optimizer);
      scaler.update();
    }
    EXPECT_EQ(counter->host_reads, 0);
    return counter->primitives;
  };
  EXPECT_EQ(count_step(kFloat16), count_step(kFloat32));
}

TEST_P(HalfCopies, SixteenBitGradientsAreWidenedTogether) {
  Tensors weights;
  for (int i = 1; i <= 20; ++i) weights.push_back(zeros({i}, kFloat32, device()).requires_grad_());
  const auto count_backward = [&] {
    // The first weight is used twice, and its sum, 2049, does not fit float16.
    Tensors inputs = weights;
    inputs.push_back(weights[0]);
    Tensors gradients;
    for (const Tensor& weight : weights)
      gradients.push_back(full(weight.shape(), 2048, kFloat16, device()));
    gradients.push_back(ones({1}, kFloat16, device()));
    const Tensor loss =
        record("narrow", zeros({}, kFloat32, device()), inputs,
               [=](const Tensor& /*grad*/, const autograd::Needs& /*needs*/) { return gradients; });
    Counter counter;
    const Recorder::Scope scope(&counter);
    loss.backward();
    return counter.primitives;
  };
  // The seed, that sum, and the widening; the second time, the sum is added to its `.grad` too.
  EXPECT_EQ(count_backward(), 3);
  EXPECT_EQ(count_backward(), 4);
  EXPECT_EQ(weights[0].grad().item<float>(), 4098);
  EXPECT_TRUE(close(weights.back().grad(), full({20}, 4096, kFloat32, device()), 0));
}

}  // namespace
}  // namespace mezzo::testing
