#include "mezzo/core/determinism.h"
#include "mezzo/core/lookup.h"
#include "mezzo/core/primitives/first_rows.h"
#include "mezzo/core/random.h"
#include "mezzo/core/views.h"
#include "mezzo/cuda/gemm/mapped_gemm.h"
#include "mezzo/lowering/row_ranges.h"
#include "mezzo/ops/cross_entropy.h"
#include "mezzo/ops/rows.h"
#include "mezzo/tests/cuda/twins.h"

namespace mezzo::testing {
namespace {

TEST(CudaTwin, ALossAndItsGradient) {
  static constexpr int64_t kIgnoredClass = 3;
  for (const auto& [classes, dtype] : {std::pair(30522, kBFloat16), {13, kFloat32}}) {
    const Tensors inputs = {randn({5, round_up(classes, 8)}, dtype), arange(0, 10, 2) + 1};
    for (const bool reads_ignored : {false, true}) {
      expect_twins(inputs, tolerance_of(dtype), [=, classes = classes](const Tensors& x) {
        const Shape shape{5, classes};
        prim::CrossEntropy loss{views::corner(x[0], shape), x[1], kIgnoredClass};
        for (Tensor* output : {&loss.losses, &loss.peaks, &loss.log_sums})
          *output = empty({5}, kFloat32, x[0].device());
        const Tensor gradient = views::corner(empty_like(x[0]), shape);
        loss.spreads = empty_like(loss.losses);
        const auto slope = [](Expr v, Expr peak, Expr sum, Expr column, Expr target, Expr ignored) {
          return where(target == ignored, v, exp(v - peak - sum) - (column == target));
        };
        Formula slopes =
            formula(prim::CrossEntropy::kGradient, loss.logits, views::unsqueeze(loss.peaks, 1),
                    views::unsqueeze(loss.log_sums, 1), Operand::coordinate(1),
                    views::unsqueeze(x[1], 1), kIgnoredClass, 1);
        if (reads_ignored) slopes.program = &program_of(slope);
        dispatch(prim::Region{loss, slopes, {gradient}});
        return Tensors{loss.losses, loss.peaks, loss.log_sums, loss.spreads, gradient};
      });
    }
  }
}

TEST(CudaTwin, LossesWithWeightsAndSmoothing) {
  for (const Shape& shape : {Shape{3, 3, 1403}, Shape{4099, 150}, Shape{7, 1027}}) {
    Shape rows = shape;
    rows.erase(1);
    const Tensors inputs = {randn(shape), randint(0, shape[1], rows), rand({shape[1]})};
    expect_twins(inputs, tolerance_of(kFloat32), [](const Tensors& x) {
      const Tensor losses =
          cross_entropy(x[0].requires_grad_(), x[1], {2, LossReduction::kNone, x[2], 0.25});
      return with_gradients({losses}, {x[0]});
    });
  }
}

TEST(CudaTwin, MappedGemms) {
  struct Case {
    int64_t rows, depth, columns;
    DType dtype;
    bool by_rows;
    size_t tiling;
  };
  // Small whole numbers, so that every sum is exact. Blocks take several tiles, or part of one.
  for (const Case& c : {Case{2100, 200, 1784, kFloat16, false, 0},
                        {2700, 200, 1784, kBFloat16, true, 1},
                        {3, 8, 8, kFloat16, true, 0},
                        {130, 704, 200, kBFloat16, false, 1}}) {
    const Shape shape{c.rows, c.columns};
    Tensors inputs;
    for (const Shape& sizes : {Shape{c.rows, c.depth}, {c.depth, c.columns}, {c.columns}, shape})
      inputs.push_back(randint(-1, 2, sizes).to(c.dtype));
    expect_twins(inputs, 0, [&](const Tensors& x) {
      const auto made = [&](const Shape& sizes, DType dtype) {
        return filled(sizes, 0, dtype, x[0].device());
      };
      const Tensor b = c.by_rows ? x[1] : views::transposed(packed(views::transposed(x[1])));
      const auto work = [](Expr y, Expr other) { return std::array{y * other, y + other}; };
      const prim::Matmul gemm{x[0], b, made(shape, c.dtype), c.by_rows ? Tensor() : x[2]};
      const prim::Region fused{gemm,
                               formula(work, gemm.out, x[3]),
                               {made(shape, c.dtype)},
                               {made({1, c.columns}, kFloat32)}};
      cuda::Launcher* gpu = launcher_for(x[0].device());
      const bool is_hopper = gpu != nullptr && gpu->architecture() == 90;
      if (is_hopper) {
        EXPECT_TRUE(cuda::run_as_one_kernel(*gpu, fused, cuda::kGemmTilings.at(c.tiling)));
      } else {
        dispatch(fused);
      }
      return Tensors{gemm.out, fused.stored[0], fused.column_sums[0]};
    });
  }
}

TEST(CudaTwin, GemmsOnTheFirstRows) {
  constexpr int64_t kRows = 300, kUsed = 256, kWide = 2056, kNarrow = 40;
  const auto numbers = [](const Shape& shape) { return randint(-1, 2, shape).to(kFloat16); };
  const Tensors inputs = {numbers({kRows, kNarrow}), numbers({kWide, kNarrow}),
                          numbers({kRows, kWide}), tensor<int64_t>({kUsed})};
  expect_twins(inputs, 0, [](const Tensors& x) {
    Tensors results;
    const auto multiply = [&](const Tensor& a, const Tensor& b, bool sums) {
      const Tensor out = empty({a.size(0), b.size(1)}, sums ? kFloat32 : kFloat16, a.device());
      prim::FirstRows bounded{prim::Matmul{a, b, out}, x[3], sums};
      // Only Hopper has the kernels.
      const cuda::Launcher* gpu = launcher_for(a.device());
      gpu == nullptr || gpu->architecture() == 90
          ? dispatch(bounded)
          : dispatch(with_rows_cut(std::get<prim::Matmul>(bounded.work), sums,
                                   [](Tensor& y, int dim) { y = views::slice(y, dim, 0, kUsed); }));
      results.push_back(sums ? out : views::slice(out, 0, 0, kUsed));
    };
    multiply(x[0], views::transposed(x[1]), false);
    multiply(x[2], x[1], false);
    multiply(views::transposed(x[2]), x[0], true);
    return results;
  });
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

TEST(CudaTwin, ScattersVeryManyEntriesIntoFew) {
  for (const DType dtype : {kFloat32, kInt64}) {
    const Tensors inputs = {randint(0, 9, {3, 7}).to(dtype), randint(0, 7, {40001}),
                            randint(-2, 3, {40001, 3}).to(dtype)};
    expect_twins(inputs, 0, [](const Tensors& x) {
      scatter_add_into(views::transposed(x[0]),
                       {"index_add", 0, slice_positions(x[1], x[2].shape(), 0)}, x[2]);
      return Tensors{x[0]};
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
