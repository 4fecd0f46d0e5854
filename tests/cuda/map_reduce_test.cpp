#include "mezzo/core/primitives/map_reduce.h"

#include "mezzo/core/dispatch.h"
#include "mezzo/core/map.h"
#include "mezzo/core/views.h"
#include "mezzo/tests/cuda/twins.h"

namespace mezzo::testing {
namespace {

TEST(CudaTwin, ReductionsThatStoreAndFinish) {
  const std::vector<std::pair<Shape, Shape>> cases = {{{9001, 72}, {1, 72}},
                                                      {{3, 700, 12}, {3, 1, 12}},
                                                      {{5, 6, 1001}, {1, 6, 1}},
                                                      {{3, 100003}, {1, 1}}};
  for (const auto& [shape, kept] : cases) {
    const Tensors inputs = {randint(-4, 5, shape).to(kBFloat16), randint(1, 4, kept).to(kFloat32)};
    expect_twins(inputs, 0, [&kept = kept](const Tensors& x) {
      const auto terms = [](Expr v, Expr k) { return std::array{v * k, v + k, v * v}; };
      const Tensors totals = {empty_like(x[1]), empty_like(x[1])};
      const Tensor difference = empty(kept, kFloat64, x[1].device());
      dispatch(prim::MapReduce{
          {prim::Reduction::kSum, formula(terms, x[0], x[1]), x[0].shape(), totals, 0.5},
          {x[0]},
          {formula([](Expr a, Expr b, Expr k) { return a - b + k; }, totals[0], totals[1], x[1]),
           {difference}}});
      return Tensors{x[0], totals[0], totals[1], difference};
    });
  }
}

TEST(CudaTwin, TheTotalOfLargeMaps) {
  expect_twins({randint(-1, 2, {9'000'001}).to(kFloat64)}, 0, [](const Tensors& x) {
    const Tensor total = empty({}, kFloat64, x[0].device());
    dispatch(prim::MapEach{{{value_of(x[0])}}, {}, total});
    return Tensors{total};
  });
}

TEST(CudaTwin, LargeMapsTakeSeveralRowsToAThread) {
  for (const Shape& shape : {Shape{3, 200001, 4}, Shape{2, 4099, 260}}) {
    const Tensors inputs = {randint(-4, 5, shape).to(kFloat32),
                            randint(1, 4, shape.with(1, 1)).to(kFloat32)};
    expect_twins(inputs, 0, [](const Tensors& x) {
      return Tensors{x[0] * x[1], x[0].narrow(2, 0, x[0].size(2) - 1) + 1};
    });
  }
}

}  // namespace
}  // namespace mezzo::testing
