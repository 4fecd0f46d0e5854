// Thin GEMMs and single-query attention against their CPU twins.

#include "mezzo/core/dispatch.h"
#include "mezzo/core/gemm.h"
#include "mezzo/core/primitives/single_query.h"
#include "mezzo/ops/matmul.h"
#include "mezzo/ops/view.h"
#include "mezzo/tests/cuda/twins.h"

namespace mezzo::testing {
namespace {

TEST(CudaTwin, ThinGemms) {
  const std::vector<std::pair<Shape, DType>> cases = {
      {{5, 100, 64}, kBFloat16}, {{3, 37, 301}, kFloat16}, {{70000, 2, 2}, kFloat16},
      {{1, 300, 6}, kFloat32},   {{2, 1, 1030}, kFloat64}, {{400, 100, 64}, kFloat16},
      {{2, 21, 1304}, kBFloat16}};
  for (const auto& [shape, dtype] : cases) {
    const Tensors inputs = {randn(shape, dtype) / std::sqrt(shape[2]),
                            randn({shape[0], shape[2], 1}, dtype)};
    expect_twins(inputs, tolerance_of(dtype), [](const Tensors& x) {
      return with_gradients({bmm(x[0].requires_grad_(), x[1].requires_grad_())}, x);
    });
  }
}

TEST(CudaTwin, ThinGemmsThatAdd) {
  for (const Shape& sizes : {Shape{1, 24, 40}, Shape{40, 24, 1}, Shape{9, 1, 40}}) {
    const Tensors inputs = {randn({sizes[0], sizes[1]}, kFloat16),
                            randn({sizes[1], sizes[2]}, kFloat16), randn({sizes[0], sizes[2]}),
                            randn({sizes[2]})};
    expect_twins(inputs, tolerance_of(kFloat32), [](const Tensors& x) {
      multiply_into(x[2], x[0], x[1], x[3], /*accumulate=*/true);
      return Tensors{x[2]};
    });
  }
}

Tensors attend_once(const Tensors& x) {
  const Tensor &memory = x[0], &query = x[1], &visible = x[2];
  const Shape shape = visible.shape();
  const auto made = [&](const Shape& sizes, DType dtype) {
    return empty(sizes, dtype, memory.device());
  };
  const Tensor scores = made(shape, kFloat32), weights = made(shape, memory.dtype()),
               peak = made({shape[0], 1}, kFloat32), total = made({shape[0], 1}, kFloat32),
               context = made({shape[0], 1, memory.size(2)}, memory.dtype());
  const auto masked = [](Expr s, Expr seen, Expr m) { return where(seen, exp(s - m), 0); };
  const auto share = [](Expr s, Expr seen, Expr m, Expr sum, Expr gain) {
    return where(seen, exp(s - m), 0) / sum * gain;
  };
  dispatch(prim::SingleQueryAttention{
      {memory, query, unsqueeze(scores, 2)},
      {{{prim::Reduction::kMax, value_of(scores), shape, {peak}},
        {prim::Reduction::kSum, formula(masked, scores, visible, peak), shape, {total}, 0.5}},
       {formula(share, scores, visible, peak, total, 3.0), {weights}},
       {}},
      {unsqueeze(weights, 1), memory, context}});
  return {scores, total, weights, context};
}

TEST(CudaTwin, SingleQueryAttention) {
  const std::vector<std::pair<Shape, DType>> cases = {
      {{7, 100, 64}, kFloat16}, {{2, 700, 9}, kFloat32}, {{3, 5, 1000}, kBFloat16}};
  for (const auto& [shape, dtype] : cases) {
    expect_twins({randn(shape, dtype), randn({shape[0], shape[2], 1}, dtype) / std::sqrt(shape[2]),
                  expand(arange(0, shape[1]), {shape[0], -1}) <= shape[1] * rand({shape[0], 1})},
                 tolerance_of(dtype), attend_once);
  }
}

}  // namespace
}  // namespace mezzo::testing
