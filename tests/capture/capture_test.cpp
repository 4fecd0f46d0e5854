#include "mezzo/capture/capture.h"

#include <thread>

#include "mezzo/nn/linear.h"
#include "mezzo/optim/sgd.h"
#include "mezzo/tests/support.h"

namespace mezzo::testing {
namespace {

MEZZO_ON_EACH_DEVICE(Capture);

TEST_P(Capture, TheCodeRunsOnEveryCallAndItsNumbersAreFollowed) {
  const Tensor total = zeros({3}, kFloat32, device());
  double factor = 0;
  const auto step = capture([&](const Tensor& x) { total += x * ++factor; });
  for (int i = 0; i < 10; ++i) step(ones({3}, kFloat32, device()));
  EXPECT_TRUE(close(total, full({3}, 55)));
  EXPECT_EQ(step.stats().compiled, 1);
  EXPECT_EQ(step.stats().replayed, 8);
}

TEST_P(Capture, APureStepStopsRunningItsCode) {
  const Tensor total = zeros({3}, kFloat32, device());
  int runs = 0;
  const auto add = [&](const Tensor& x, double factor) {
    ++runs;
    total += x * factor;
  };
  const auto step = capture(add, {.pure = true});
  for (int i = 1; i <= 10; ++i) step(full({3}, i, kFloat32, device()), 2.0);
  EXPECT_TRUE(close(total, full({3}, 110)));
  EXPECT_EQ(runs, 4);
  step(ones({3}, kFloat32, device()), 5.0);
  EXPECT_TRUE(close(total, full({3}, 115)));
}

TEST_P(Capture, TakesAndReturnsVectorsPairsAndTuples) {
  const auto sum_and_count = [](const Tensors& xs, const std::pair<Tensor, int>& scale) {
    return std::tuple(Tensors{xs[0] * scale.second, xs[1] * scale.first}, xs.size());
  };
  const auto step = capture(sum_and_count, {.pure = true});
  for (int i = 0; i < 8; ++i) {
    const auto of = [](int value) { return full({1}, value, kFloat32, device()); };
    const auto [products, count] = step(Tensors{of(i), of(2)}, std::pair(of(i), 3));
    EXPECT_EQ(products[0].item<int>(), 3 * i);
    EXPECT_EQ(products[1].item<int>(), 2 * i);
    EXPECT_EQ(count, 2);
  }
  EXPECT_GT(step.stats().skipped, 0);
}

TEST_P(Capture, ThreadsShareAStep) {
  const Tensor weight = full({64}, 2, kFloat32, device());
  for (const bool pure : {false, true}) {
    const auto step = capture([&](const Tensor& x) { return (x * weight).sum(); }, {.pure = pure});
    std::vector<std::jthread> threads;
    threads.reserve(4);
    for (int value = 0; value < 4; ++value) {
      threads.emplace_back([&, value, where = device()] {
        for (int i = 0; i < 100; ++i)
          EXPECT_EQ(step(full({64}, value, kFloat32, where)).item<int>(), 128 * value);
      });
    }
  }
}

TEST_P(Capture, ALoopWithoutAStep) {
  const auto train = [] {
    manual_seed(0);
    nn::Linear layer(4, 2);
    layer.to(device());
    optim::SGD optimizer(layer.parameters(), {.lr = 0.1});
    for (int i = 0; i < 10; ++i) {
      optimizer.zero_grad();
      tanh(layer(randn({3, 4}, kFloat32, device()))).sum().backward();
      optimizer.step();
    }
    return layer.parameters()[0];
  };
  const Tensor expected = train();
  auto_capture();
  const Tensor found = train();
  EXPECT_GE(auto_capture_stats().replayed, 6);
  // Another thread may use what this one has queued.
  const Tensor doubled = found * 2;
  std::jthread([&] { EXPECT_TRUE(close(doubled, expected * 2)); }).join();
  auto_capture(false);
}

TEST(CaptureOfRawMemory, WaitsForWhatIsQueued) {
  const Tensor kept = zeros({1});
  auto* early = kept.data<float>();
  const auto step = capture([&](const Tensor& x) {
    const Tensor y = x * x;
    *y.data<float>() += 0.5;
    kept += y;
    const Tensor seen = kept * 1;
    *early = 0;
    return seen;
  });
  for (int i = 2; i < 9; ++i) EXPECT_EQ(step(full({1}, i, kFloat32)).item<double>(), i * i + 0.5);
}

TEST_P(Capture, TemporariesShareMemory) {
  constexpr int64_t kSize = 1 << 18;
  const auto step = capture([](const Tensor& x) {
    Tensor y = x;
    for (int i = 0; i < 50; ++i) y = y + 1;
    return y.mean();
  });
  const Tensor x = ones({kSize}, kFloat32, device());
  const int64_t before = backend(device()).memory_stats().allocated;
  for (int i = 0; i < 4; ++i) EXPECT_EQ(step(x).item<float>(), 51);
  EXPECT_EQ(step.stats().replayed, 2);
  // A copy of the input, two temporaries, and a GPU's smallest segment of scratch memory.
  EXPECT_LT(backend(device()).memory_stats().allocated - before, 6 * kSize * 4);
}

}  // namespace
}  // namespace mezzo::testing
