#include "mezzo/core/philox.h"
#include "mezzo/tests/support.h"

namespace mezzo::testing {
namespace {

std::vector<unsigned> words(const RandomWords& random) {
  return {std::begin(random.word), std::end(random.word)};
}

// The known answers that the authors publish with Random123.
TEST(Philox, GivesTheKnownAnswers) {
  EXPECT_EQ(words(philox(0, 0, 0)),
            (std::vector<unsigned>{0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8}));
  EXPECT_EQ(words(philox(~0ULL, ~0ULL, ~0ULL)),
            (std::vector<unsigned>{0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd}));
}

MEZZO_ON_EACH_DEVICE(Random);

TEST_P(Random, DependsOnNeitherDeviceNorHiddenLayout) {
  const Tensor expected = rand({37, 50});
  manual_seed(0);
  EXPECT_TRUE(close(rand({37, 50}, kFloat32, device()), expected));
  manual_seed(0);
  const Tensor stored_across = empty_strided({37, 50}, {1, 37}, kFloat32, device());
  EXPECT_TRUE(close(uniform_(nominally_contiguous(stored_across)), expected));
  manual_seed(0);
  EXPECT_TRUE(close(uniform_(empty({37, 50}, kFloat32, device()).transpose(0, 1)),
                    expected.transpose(0, 1)));
  EXPECT_FALSE(close(rand({37, 50}, kFloat32, device()), expected));
}

TEST_P(Random, HasTheRightMomentsAndRange) {
  const Tensor normal = randn({1 << 18}, kFloat32, device());
  EXPECT_NEAR(normal.mean().item<double>(), 0, 0.01);
  EXPECT_NEAR(square(normal).mean().item<double>(), 1, 0.01);
  EXPECT_NEAR(pow(normal, 4).mean().item<double>(), 3, 0.1);
  for (DType dtype : {kFloat16, kBFloat16, kFloat32, kFloat64}) {
    const Tensor uniform = rand({1 << 18}, dtype, device());
    EXPECT_LT(amax(uniform).item<double>(), 1);
    EXPECT_NEAR(uniform.mean().item<double>(), 0.5, 0.005);
  }
  const Tensor dice = randint(-2, 4, {60000}, kInt64, device());
  for (int face = -2; face < 4; ++face) EXPECT_NEAR(sum(dice == face).item<double>(), 10000, 400);
}

TEST_P(Random, DropoutDrawsTheSameMaskForItsGradient) {
  const Tensor x = ones({50, 301}, kFloat32, device()).requires_grad_();
  const Tensor y = dropout(x, 0.25);
  manual_seed(5);
  y.backward(ones({301, 50}, kFloat32, device()).transpose(0, 1));
  EXPECT_TRUE(close(x.grad(), y));
  EXPECT_NEAR(sum(y == 0).item<double>() / 15050, 0.25, 0.02);
  EXPECT_NEAR(amax(y).item<double>(), 1 / 0.75, 1e-6);
}

}  // namespace
}  // namespace mezzo::testing
