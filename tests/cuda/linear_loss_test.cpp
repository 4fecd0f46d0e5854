#include "mezzo/core/primitives/linear_loss.h"

#include "mezzo/core/backend.h"
#include "mezzo/core/dispatch.h"
#include "mezzo/core/views.h"
#include "mezzo/tests/cuda/twins.h"

namespace mezzo::testing {
namespace {

struct LinearLossCase {
  int64_t rows, width, classes, padding;
  DType dtype;
  bool has_bias = true;
};

constexpr int64_t kIgnoredClass = -100;

/// Input, weight, bias, targets and the gradients of the losses.
Tensors operands_of(const LinearLossCase& c) {
  const int64_t outputs = c.classes + c.padding;
  const Tensor targets = randint(0, c.classes, {c.rows}), dlosses = randn({c.rows}) / 8;
  fill_(views::slice(targets, 0, 1, c.rows / 3, 3), kIgnoredClass);
  return {randn({c.rows, c.width}, c.dtype),
          (randn({outputs, c.width}) * (3 / std::sqrt(c.width))).to(c.dtype),
          randn({outputs}, c.dtype), targets, dlosses * (targets != kIgnoredClass)};
}

/// Losses, slopes, and the gradients of the weight and the bias.
Tensors run_both_passes(const LinearLossCase& c, const Tensors& x) {
  const auto made = [&](const Shape& shape) {
    return filled(shape, std::nan(""), kFloat32, x[0].device());
  };
  const prim::LinearLossInputs inputs{x[0],      x[1], c.has_bias ? x[2] : Tensor(),
                                      c.classes, x[3], kIgnoredClass};
  const prim::LinearLoss loss{inputs, made({c.rows}), made({c.rows}), made(x[0].shape())};
  const prim::LinearLossBackward backward{inputs, loss.log_totals, x[4], made(x[1].shape()),
                                          made({1, x[1].size(0)})};
  dispatch(loss);
  dispatch(backward);
  return {loss.losses, loss.slopes, backward.dweight, backward.dbias};
}

bool lacks_linear_losses() { return cuda_is_available() && !backend(kCUDA).runs_linear_losses(); }

TEST(CudaTwin, LinearLosses) {
  if (lacks_linear_losses()) GTEST_SKIP() << "these kernels are for Hopper";
  // Every number of panels; one tile, and many more than there are stages; rows that need a copy.
  for (const LinearLossCase& c : {LinearLossCase{1, 8, 5, 3, kFloat16},
                                  {17000, 33, 1100, 0, kBFloat16, false},
                                  {1500, 128, 17003, 5, kFloat16},
                                  {257, 136, 384, 0, kBFloat16},
                                  {2100, 256, 3001, 7, kBFloat16}}) {
    SCOPED_TRACE(c.width);
    expect_twins(operands_of(c), tolerance_of(c.dtype),
                 [&](const Tensors& x) { return run_both_passes(c, x); });
  }
}

TEST(CudaTwin, LinearLossesWithMaskedClassesAndSureAnswers) {
  if (lacks_linear_losses()) GTEST_SKIP() << "these kernels are for Hopper";
  const LinearLossCase c{200, 40, 700, 0, kBFloat16, true};
  Tensors operands = operands_of(c);
  operands[0] = operands[0] / 8;
  fill_(views::slice(operands[2], 0, 0, 300), -std::numeric_limits<double>::infinity());
  fill_(operands[2][555], 14);
  fill_(operands[3], 555);
  // These gradients are far smaller than the rounding of a weight near 1 would make them.
  expect_twins(operands, 5e-2, [&](const Tensors& x) {
    Tensors results = run_both_passes(c, x);
    for (Tensor& result : results) result = result * 1000;
    return results;
  });
}

}  // namespace
}  // namespace mezzo::testing
