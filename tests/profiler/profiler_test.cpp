#include "mezzo/nn/linear.h"
#include "mezzo/nn/sequential.h"
#include "mezzo/profiler/profile.h"
#include "mezzo/tests/support.h"

namespace mezzo::profiler {
namespace {

MEZZO_ON_EACH_DEVICE(Profiler);

TEST_P(Profiler, NamesOpsModulesAndRanges) {
  nn::Sequential model;
  model.append<nn::Linear>(16, 4);
  model.to(device());
  const Tensor x = randn({8, 16}, kFloat32, device());
  Profile profile;
  {
    const RecordFunction range("my range");
    nn::call(model, x).sum().backward();
  }
  const Averages rows = profile.key_averages({.by_module = true});
  const auto gradient = std::ranges::find(rows, "linear_backward", &Average::key);
  ASSERT_NE(gradient, rows.end());
  EXPECT_EQ(gradient->module, "0");
  EXPECT_EQ(gradient->flops, 2 * 8 * 16 * 4);
  EXPECT_NE(rows.table().find("my range"), std::string::npos);
}

/// Writes the trace of a GPU that does a byte, 10 float32 FLOPs or 100 16-bit ones in a picosecond,
/// so that advice about GPUs is tested without one.
class Steps {
 public:
  Steps() { trace_.limits = {{kCUDA, {"GPU", 1e12, 1e13, 1e13, 5e13, 1e14}}}; }

  Steps& launch(double device_time, Work work, bool uses_tensor_cores = true) {
    work.device = kCUDA;
    if (work.tensors.empty())
      work.tensors = {{{64, std::lround(device_time)}, work.dtype, {}, false}};
    add(Activity::kOp, "op", kLaunch);
    now_ -= kLaunch;
    Event& primitive = add(Activity::kPrimitive, "primitive", kLaunch);
    primitive.parent = trace_.events.size() - 2;
    primitive.work = std::move(work);
    primitive.kernels = {{"kernel", 0, 0, device_now_, device_time, uses_tensor_cores}};
    device_now_ += device_time;
    return *this;
  }
  Steps& good_kernel(double time) {
    return launch(time, {.bytes = static_cast<int64_t>(time * 8e5)});
  }
  /// The next kernel starts this long before the last one ends.
  Steps& overlap(double time) {
    device_now_ -= time;
    return *this;
  }
  Steps& host(Activity activity, double time) {
    add(activity, "host", time);
    return *this;
  }

  /// Each cause, with the hundredths of the time that it would save.
  static std::string advice_on(const std::function<void(Steps&)>& step) {
    Steps steps;
    for (int i = 0; i < 10; ++i) {
      step(steps);
      steps.host(Activity::kStep, 0);
    }
    steps.trace_.add_up();
    std::string text;
    for (const Advice& advice : advise(steps.trace_))
      text += concat(advice.cause, ' ', std::lround(100 * advice.share), ';');
    return text;
  }

 private:
  static constexpr double kLaunch = 10;

  Event& add(Activity activity, const char* name, double duration) {
    trace_.events.push_back(
        {.activity = activity, .name = name, .start = now_, .duration = duration});
    now_ += duration;
    return trace_.events.back();
  }

  Trace trace_;
  double now_ = 0, device_now_ = 0;
};

constexpr int64_t kGiga = 1'000'000'000;

TEST(Advice, ACleanStepGetsNone) {
  EXPECT_EQ(Steps::advice_on([](Steps& s) { s.good_kernel(500).good_kernel(500); }), "");
}

TEST(Advice, WhatTheGpuHidesCostsNothing) {
  EXPECT_EQ(Steps::advice_on([](Steps& s) { s.good_kernel(1000).host(Activity::kLoading, 900); }),
            "");
  EXPECT_EQ(Steps::advice_on([](Steps& s) { s.good_kernel(1000).host(Activity::kWaiting, 990); }),
            "");
}

TEST(Advice, HostBound) {
  EXPECT_EQ(Steps::advice_on([](Steps& s) { s.good_kernel(2).good_kernel(2); }), "host-bound 80;");
}

TEST(Advice, AWaitExposesTheLoader) {
  const auto step = [](Steps& s) {
    s.good_kernel(1000)
        .host(Activity::kWaiting, 990)
        .host(Activity::kLoading, 490)
        .good_kernel(1000);
  };
  EXPECT_EQ(Steps::advice_on(step), "synchronisation 20;data 20;");
}

TEST(Advice, CausesOnTheDeviceAreRanked) {
  const auto step = [](Steps& s) {
    s.launch(100, {.kind = Work::Kind::kRearrangement});
    s.launch(600, {.kind = Work::Kind::kProduct, .flops = 3 * kGiga}, /*uses_tensor_cores=*/false);
    s.launch(300, {.bytes = 6'000'000});
  };
  EXPECT_EQ(Steps::advice_on(step), "no-tensor-cores 55;slow-kernels 29;layout-copies 10;");
}

TEST(Advice, KernelsThatOverlapShareTheirTime) {
  const auto step = [](double overlap, int64_t bytes) {
    return [=](Steps& s) { s.good_kernel(1000).overlap(overlap).launch(600, {.bytes = bytes}); };
  };
  EXPECT_EQ(Steps::advice_on(step(0, 90'000'000)), "slow-kernels 28;");
  EXPECT_EQ(Steps::advice_on(step(600, 90'000'000)), "");
  EXPECT_EQ(Steps::advice_on(step(600, 6'000'000)), "slow-kernels 29;");
}

TEST(Advice, AThinGemmNeedsNoTensorCores) {
  const auto step = [](Steps& s) {
    s.launch(1200, {.kind = Work::Kind::kProduct, .flops = kGiga, .bytes = kGiga}, false);
  };
  EXPECT_EQ(Steps::advice_on(step), "");
}

TEST(Advice, TuningCountsOnlyIfItRecurs) {
  int tunings = 0;
  const auto step = [&](Steps& s) {
    if (tunings-- > 0) s.host(Activity::kPreparing, 10000);
    s.good_kernel(1000);
  };
  tunings = 2;
  EXPECT_EQ(Steps::advice_on(step), "");
  tunings = 10;
  EXPECT_EQ(Steps::advice_on(step), "repeated-setup 99;");
}

}  // namespace
}  // namespace mezzo::profiler
