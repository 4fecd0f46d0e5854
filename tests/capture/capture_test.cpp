#include "mezzo/capture/capture.h"

#include "mezzo/tests/support.h"

namespace mezzo::testing {
namespace {

MEZZO_ON_EACH_DEVICE(Capture);

TEST_P(Capture, EachCallCountsOnceAndStopsRunningTheCode) {
  const Tensor total = zeros({3}, kFloat32, device());
  int runs = 0;
  const auto step = capture([&](const Tensor& x, double factor) {
    ++runs;
    total += x * factor;
  });
  for (int i = 1; i <= 10; ++i) step(full({3}, i, kFloat32, device()), 2.0);
  EXPECT_TRUE(close(total, full({3}, 110)));
  EXPECT_EQ(runs, 2);
  step(ones({3}, kFloat32, device()), 5.0);
  EXPECT_TRUE(close(total, full({3}, 115)));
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
  // The input's slot, two temporaries, and a GPU's smallest segment of scratch memory.
  EXPECT_LT(backend(device()).memory_stats().allocated - before, 6 * kSize * 4);
}

}  // namespace
}  // namespace mezzo::testing
