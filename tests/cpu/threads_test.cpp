#include "mezzo/ops/embedding.h"
#include "mezzo/ops/join.h"
#include "mezzo/tests/support.h"

namespace mezzo::testing {
namespace {

class Threads : public ::testing::Test {
  void TearDown() override { set_num_threads(original_); }
  int original_ = get_num_threads();
};

TEST_F(Threads, SumsDoNotDependOnTheirNumber) {
  const Tensor x = randn({3001, 517});
  const auto sums = [&] { return cat({sum(x, {0}), sum(x, {1}), sum(exp(x)).view({1})}); };
  set_num_threads(1);
  const Tensor expected = sums();
  set_num_threads(5);
  EXPECT_TRUE(close(sums(), expected));
}

TEST_F(Threads, AnErrorOnAWorkerReachesTheCaller) {
  set_num_threads(4);
  const Tensor indices = zeros({20000}, kInt64);
  fill_(indices[19999], 7);
  EXPECT_EQ(message_of<IndexError>([&] { embedding(indices, zeros({7, 64})); }),
            "embedding: index 7 is out of range for size 7");
}

}  // namespace
}  // namespace mezzo::testing
