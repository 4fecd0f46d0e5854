#include <random>

#include "mezzo/core/map.h"
#include "mezzo/core/views.h"
#include "mezzo/lowering/loop.h"
#include "mezzo/tests/support.h"

namespace mezzo::testing {
namespace {

TEST(Layout, StridesLikeKeepsTheOrderOfDimensions) {
  EXPECT_EQ(strides_like({2, 3, 4}, {100, 1, 10}), (Shape{12, 1, 3}));
  EXPECT_EQ(strides_like({2, 3, 4}, {0, 0, 1}), (Shape{12, 4, 1}));
}

TEST(Layout, DensityIgnoresOrderButNotGapsOrRepeats) {
  EXPECT_TRUE((Layout{{2, 3}, {1, 2}}).is_dense());
  EXPECT_FALSE((Layout{{2, 3}, {4, 1}}).is_dense());
  EXPECT_FALSE((Layout{{2, 3}, {0, 1}}).is_dense());
}

TEST(Layout, ReshapeViewsReadWhatACopyWould) {
  std::mt19937 random(1);
  const std::vector<Shape> shapes = {{24},      {2, 12},   {4, 6},    {6, 4},
                                     {2, 3, 4}, {4, 3, 2}, {3, 1, 8}, {2, 2, 2, 3}};
  int viewed = 0;
  for (int trial = 0; trial < 300; ++trial) {
    const Shape& from = shapes[random() % shapes.size()];
    const int last = from.size() - 1;
    Tensor x = views::slice(arange(0, 48).view(from.with(last, 2 * from[last])), last, 0,
                            from[last], 1 + trial % 2);
    x = views::transpose(x, static_cast<int>(random() % from.size()), last);
    const Shape& to = shapes[random() % shapes.size()];
    if (const std::optional<Tensor> view = views::try_reshape(x, to)) {
      ++viewed;
      ASSERT_TRUE(close(*view, packed(x).view(to)));
    }
  }
  EXPECT_GT(viewed, 100);
}

TEST(Loop, TensorsOfOneLayoutMakeOneFlatLoop) {
  const Tensor x = empty({2, 3, 4, 5}).permute({0, 3, 1, 2});
  EXPECT_EQ(plan_loop(prim::Map{value_of(x), {empty_like(x)}}).shape, Shape{120});
}

TEST(Loop, ASumThatAlsoTransposesFollowsWhatItStores) {
  const Tensor by_rows = empty({7, 8}), by_columns = views::transposed(empty({8, 7}));
  const auto keeps_columns_inner = [](const Tensor& read, const Tensor& stored) {
    const Formula both = formula([](Expr a, Expr b) { return a + b; }, read, stored);
    return plan_loop(prim::Reduce{{}, both, read.shape(), {empty({1, 8})}}).kept_is_inner;
  };
  EXPECT_TRUE(keeps_columns_inner(by_columns, by_rows));
  EXPECT_FALSE(keeps_columns_inner(by_rows, by_columns));
}

TEST(Loop, ASumOverRowsKeepsTheColumnsInnermost) {
  const Tensor x = empty({6, 7, 8});
  const ReduceLoop rows = plan_loop(prim::Reduce{{}, value_of(x), x.shape(), {empty({1, 1, 8})}});
  EXPECT_TRUE(rows.kept_is_inner);
  EXPECT_EQ(rows.reduced.shape, Shape{42});
  EXPECT_FALSE(
      plan_loop(prim::Reduce{{}, value_of(x), x.shape(), {empty({6, 7, 1})}}).kept_is_inner);
}

TEST(Tensor, EveryWriterGivesTheStorageANewVersion) {
  const Tensor x = zeros({4});
  const uint64_t before = x.storage()->version();
  fill(views::slice(x, 0, 1, 2), 1);
  EXPECT_GT(x.storage()->version(), before);
}

TEST(Tensor, AnOverlappingCopyReadsTheOldValues) {
  const Tensor x = arange(0, 2000);
  copy(views::slice(x, 0, 1, 1999), views::slice(x, 0, 0, 1999));
  EXPECT_TRUE(close(x.narrow(0, 1, 1999), arange(0, 1999)));
}

}  // namespace
}  // namespace mezzo::testing
