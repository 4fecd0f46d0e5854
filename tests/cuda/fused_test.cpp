#include "mezzo/core/primitives/fused.h"

#include "mezzo/core/determinism.h"
#include "mezzo/core/lookup.h"
#include "mezzo/core/random.h"
#include "mezzo/core/views.h"
#include "mezzo/ops/rows.h"
#include "mezzo/tests/cuda/twins.h"

namespace mezzo::testing {
namespace {

TEST(CudaTwin, ALossAndItsGradient) {
  for (const auto& [classes, dtype] : {std::pair(30522, kBFloat16), {13, kFloat32}}) {
    const Tensors inputs = {randn({5, round_up(classes, 8)}, dtype), randint(0, classes, {5})};
    expect_twins(inputs, tolerance_of(dtype), [classes = classes](const Tensors& x) {
      const Shape shape{5, classes};
      prim::CrossEntropy loss{views::corner(x[0], shape), x[1], -100};
      for (Tensor* output : {&loss.losses, &loss.peaks, &loss.log_sums})
        *output = empty({5}, kFloat32, x[0].device());
      const Tensor gradient = views::corner(empty_like(x[0]), shape);
      const auto slope = [](Expr v, Expr peak, Expr sum, Expr column, Expr target) {
        return exp(v - peak - sum) - (column == target);
      };
      dispatch(
          prim::CrossEntropyAndMap{loss,
                                   {formula(slope, loss.logits, views::unsqueeze(loss.peaks, 1),
                                            views::unsqueeze(loss.log_sums, 1),
                                            Operand::coordinate(1), views::unsqueeze(x[1], 1)),
                                    {gradient}}});
      return Tensors{loss.losses, gradient};
    });
  }
}

TEST(CudaTwin, RowsWithSumsOverManyOfThem) {
  for (const Shape& shape : {Shape{4099, 768}, Shape{70001, 5}, Shape{300, 1027}}) {
    expect_twins({randint(-3, 4, shape).to(kFloat16)}, 0, [](const Tensors& x) {
      Rows rows(x[0], 1);
      const Tensor peak = rows.max(value_of(x[0]));
      Tensors results =
          rows.column_sums(formula([](Expr v, Expr m) { return std::array{v, v - m}; }, x[0], peak),
                           x[0].shape().with(0, 1));
      results.push_back(
          rows.finish(formula([](Expr v, Expr m) { return v * m; }, x[0], peak), kFloat16));
      return results;
    });
  }
}

TEST(CudaTwin, ScattersInOrder) {
  use_deterministic_algorithms(true);
  expect_twins({zeros({7, 33}), randint(0, 7, {500}), randn({500, 33})}, 0, [](const Tensors& x) {
    scatter_add_into(x[0], {"index_add", 0, slice_positions(x[1], x[2].shape(), 0)}, x[2]);
    return Tensors{x[0]};
  });
  use_deterministic_algorithms(false);
}

}  // namespace
}  // namespace mezzo::testing
