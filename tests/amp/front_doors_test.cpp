#include "mezzo/amp/opt_level.h"
#include "mezzo/amp/overflow_finder.h"
#include "mezzo/nn/linear.h"
#include "mezzo/optim/sgd.h"
#include "mezzo/tests/support.h"

namespace mezzo::testing {
namespace {

struct TwoLayers : nn::Layer {
  nn::Child<nn::Linear> first = add<nn::Linear>("first", 1, 1, false);
  nn::Child<nn::Linear> second = add<nn::Linear>("second", 1, 1, false);

  TwoLayers(double gain, Device device) {
    for (const Tensor& weight : parameters()) fill(weight, gain);
    to(device);
  }
  Tensor forward(const Tensor& x) override { return second(first(x)); }
};

MEZZO_ON_EACH_DEVICE(Amp);

TEST_P(Amp, ALevelSkipsAnOverflowAndThenSteps) {
  TwoLayers model(1, device());
  optim::SGD optimizer(model.parameters(), {.lr = 0.25});
  amp::MixedPrecision mixed = amp::initialize(model, {.opt_level = "O1"});
  // 65,536 is just past the range of float16, and half of it is not.
  for (const double expected : {1.0, 0.75}) {
    optimizer.zero_grad();
    const amp::Autocast region(mixed.policy());
    mixed.backward(model(ones({1}, kFloat32, device())).sum(), {&optimizer});
    mixed.step(optimizer);
    EXPECT_EQ(model.first->weight.item<double>(), expected);
  }
  EXPECT_EQ(mixed.scaler(0).get_scale(), 32768);
}

TEST_P(Amp, AModulesPolicyCuresTheOverflowThatTheFinderNames) {
  TwoLayers model(300, device());
  const auto examine = [&] {
    amp::OverflowFinder finder;
    const amp::Autocast region(device(), kFloat16);
    model(ones({1}, kFloat32, device()));
    return finder.report().first.value_or(amp::Overflow{"nowhere"}).module;
  };
  EXPECT_EQ(examine(), "second");
  model.second->set_policy(kFloat32);
  EXPECT_EQ(examine(), "nowhere");
}

}  // namespace
}  // namespace mezzo::testing
