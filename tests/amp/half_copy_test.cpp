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
  bool take(Primitive& /*primitive*/, Device /*device*/, const Hazards& /*hazards*/) override {
    ++primitives;
    return false;
  }
  void forbid_skipping(std::string_view /*reason*/) override { ++host_reads; }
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

struct StackedLayers {
  explicit StackedLayers(Device device) : x(randn({5, 16}, kBFloat16, device)) {
    for (int i = 0; i < 3; ++i) {
      nn::Linear layer(16, 8);
      layer.to(device);
      weights.push_back(layer.get_parameter("weight"));
      biases.push_back(layer.get_parameter("bias"));
    }
  }

  /// Checks the layers in this order against `linear`, and returns how many primitives they took.
  int run(const std::vector<size_t>& order, DType dtype = kBFloat16) const {
    const amp::Autocast autocast(x.device(), dtype);
    const Tensor input = x.to(dtype);
    Tensors own_weights, own_biases, apart;
    for (const size_t i : order) {
      own_weights.push_back(weights[i]);
      own_biases.push_back(biases[i]);
      apart.push_back(linear(input, weights[i].detach(), biases[i].detach()));
    }
    Counter counter;
    const Tensor together = [&] {
      const Recorder::Scope scope(&counter);
      return stacked_linear(input, own_weights, own_biases, /*stay_stacked=*/true);
    }();
    EXPECT_TRUE(close(together, cat(apart, 1), 1e-2));
    together.sum().backward();
    return counter.primitives;
  }

  Tensor x;
  Tensors weights, biases;
};

TEST_P(HalfCopies, StackedLayersAreJoinedOnceAndFollowTheirParameters) {
  const StackedLayers layers(device());
  optim::SGD optimizer(layers.weights, {.lr = 0.1});
  EXPECT_EQ(layers.run({0, 1, 2}), 3);
  optimizer.step();
  EXPECT_EQ(layers.run({0, 1, 2}), 1);
  fill_(layers.biases[1].detach(), 3);
  EXPECT_EQ(layers.run({0, 1, 2}), 2);

  // Other arrangements are copied, and leave the first in place.
  for (const std::vector<size_t>& order : {std::vector<size_t>{2, 1, 0}, {0, 1}, {1, 1, 2}})
    EXPECT_EQ(layers.run(order), 3);
  EXPECT_EQ(layers.run({0, 1, 2}), 1);
  EXPECT_EQ(layers.run({0, 1, 2}, kFloat16), 3);
  EXPECT_EQ(layers.run({0, 1, 2}, kFloat16), 1);
}

TEST_P(HalfCopies, OnlyLayersThatStayStackedMindAStepBeforeTheirBackwardPass) {
  const StackedLayers layers(device());
  optim::SGD optimizer(layers.weights, {.lr = 0.1});
  layers.run({0, 1, 2});
  const amp::Autocast autocast(device(), kBFloat16);
  const Tensor x = layers.x.detach().requires_grad_();
  const Tensor copied = stacked_linear(x, layers.weights, layers.biases).sum(),
               kept = stacked_linear(x, layers.weights, layers.biases, true).sum();
  optimizer.step();
  EXPECT_NO_THROW(copied.backward());
  EXPECT_THROW(kept.backward(), Error);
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
