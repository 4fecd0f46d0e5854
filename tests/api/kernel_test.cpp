#include "mezzo/ops/kernel.h"

#include "mezzo/capture/capture.h"
#include "mezzo/ops/ops.h"
#include "mezzo/profiler/profile.h"
#include "mezzo/tests/support.h"

namespace mezzo::testing {
namespace {

/// y += a x, so that what was in `y` matters.
void axpy(double a, const Tensor& x, const Tensor& y) {
  const auto on_cpu = [](float factor, const float* from, float* to, int64_t count) {
    for (int64_t i = 0; i < count; ++i) to[i] += factor * from[i];
  };
  static const Kernel kAxpy("axpy", {.cuda = R"(
    extern "C" __global__ void __launch_bounds__(256) axpy(float a, const float* x, float* y, int n) {
      const int i = blockIdx.x * blockDim.x + threadIdx.x;
      if (i < n) atomicAdd(y + i, a * x[i]);
    })",
                                     .cpu = on_cpu});
  kAxpy(Launch::over(y.numel()), a, x, written(y), y.numel());
}

MEZZO_ON_EACH_DEVICE(UserKernel);

TEST_P(UserKernel, SeesAnyLayoutAsContiguous) {
  const Tensor x = randn({3, 400}, device()), y = ones({400, 6}, device());
  axpy(2, x.t(), y.slice(1, 0, 3));
  EXPECT_TRUE(close(y, cat({1 + 2 * x.t(), ones({400, 3}, device())}, 1), 1e-6));
  axpy(2, x.slice(0, 0, 0), y.slice(0, 0, 0));
}

TEST_P(UserKernel, IsReplayedAmongOtherWork) {
  const auto step = capture([&](const Tensor& x, double a) {
    const Tensor y = ones_like(x);
    axpy(a, x.sin(), y);
    return y * y;
  });
  for (const double a : {1, 1, 1, 1, 2, 2, 2, 2, 3}) {
    const Tensor x = randn({300}, device());
    EXPECT_TRUE(close(step(x, a), (1 + a * x.sin()).square(), 1e-5));
  }
  EXPECT_GE(step.stats().replayed, 2);
}

TEST_P(UserKernel, NeverCutsAGradientSilently) {
  const Tensor x = ones({2}, requires_grad().device(device())), y = zeros({2}, device());
  axpy(3, x, y);
  EXPECT_NE(message_of([&] { (y + x).sum().backward(); }).find("axpy has no gradient"),
            std::string::npos);
  x.set_grad({});
  record("triple", y, {x}, [](const Tensor& grad) { return 3 * grad; }).sum().backward();
  EXPECT_TRUE(close(x.grad(), full({2}, 3, device())));
  EXPECT_THROW(axpy(1, y, x), Error);
}

TEST_P(UserKernel, HasItsNameInAProfile) {
  const Tensor x = ones({8}, device());
  profiler::Profile profile;
  axpy(1, x, x);
  const profiler::Averages rows = profile.key_averages();
  const auto row = std::ranges::find(rows, "axpy", &profiler::Average::key);
  ASSERT_NE(row, rows.end());
  EXPECT_GT(row->busy_time, 0);
  EXPECT_EQ(row->bytes, 64);
}

TEST(UserKernelArguments, AreChecked) {
  const Kernel clear("clear", {.cpu = [](float* x, int count) { std::fill_n(x, count, 0); }});
  const Tensor x = ones({2});
  EXPECT_EQ(message_of([&] { clear({}, written(x.to(kDouble)), 2); }),
            "clear: argument 0 is of float64, but its parameter is not");
  EXPECT_EQ(message_of([&] { clear({}, written(x)); }), "clear: it takes 2 arguments, but got 1");
  EXPECT_EQ(message_of([&] { clear({}, written(x), 1.5); }),
            "clear: argument 1 must be an integer");
  EXPECT_THROW(clear({}, x, 2), ValueError);
  EXPECT_THROW(clear({.threads = {64, 64}}, written(x), 2), ValueError);
  EXPECT_EQ(message_of([&] { Kernel("none", {})({}, written(x)); }),
            "none: the kernel has no form for tensors on cpu");
}

}  // namespace
}  // namespace mezzo::testing
