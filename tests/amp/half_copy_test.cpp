#include "mezzo/amp/autocast.h"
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

}  // namespace
}  // namespace mezzo::testing
