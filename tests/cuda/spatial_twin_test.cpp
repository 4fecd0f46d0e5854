#include "mezzo/core/channels_last.h"
#include "mezzo/core/dispatch.h"
#include "mezzo/core/primitives/region.h"
#include "mezzo/ops/interpolate.h"
#include "mezzo/ops/nearest_code.h"
#include "mezzo/ops/pooling.h"
#include "mezzo/tests/cuda/twins.h"

namespace mezzo::testing {
namespace {

/// Runs `work` on a channels-last 16-bit tensor, which moves in packs, and a contiguous one.
void expect_twins_in_both_layouts(const Shape& shape,
                                  const std::function<Tensors(const Tensor&)>& work) {
  for (const Tensor& input : {channels_last::packed(randn(shape), kBFloat16), randn(shape)}) {
    expect_twins({input}, tolerance_of(input.dtype()),
                 [&](const Tensors& x) { return with_gradients(work(x[0].requires_grad_()), x); });
  }
}

TEST(CudaTwin, SpatialPools) {
  expect_twins_in_both_layouts({2, 12, 7, 9, 8}, [](const Tensor& x) {
    return Tensors{max_pool3d(x, {{3}, Shape{2}, {1}, {1, 2, 1}, true}),
                   avg_pool3d(x, {{2}, Shape{1}}),
                   avg_pool3d(x, {{3, 2, 5}, Shape{2}, {1}, true, false}),
                   adaptive_avg_pool3d(x, {3, std::nullopt, 11})};
  });
}

TEST(CudaTwin, MaxPoolsWithTiesAndEdgeValues) {
  // Few values, so that most windows have ties, whose gradient goes to the first.
  const Tensor values = randint(-2, 2, {2, 10, 7, 10, 9}).to(kFloat32);
  fill_(values[0][1], -std::numeric_limits<double>::infinity());
  for (const int64_t row : {2, 3}) fill_(values[1][2][3][row], std::nan(""));
  for (const DType dtype : {kFloat16, kBFloat16}) {
    expect_twins({channels_last::packed(values, dtype)}, tolerance_of(dtype), [](const Tensors& x) {
      const Tensor inferred = max_pool3d(x[0], {{3}, Shape{2}, {1}});
      x[0].requires_grad_();
      Tensors results =
          with_gradients({max_pool3d(x[0], {{3}, Shape{2}, {1}}),
                          max_pool3d(x[0], {{2}, Shape{2}, {0}, {1}, true}),
                          max_pool3d(x[0], {{1, 2, 3}, Shape{3, 1, 2}, {0, 1, 0}, {1, 2, 1}}),
                          max_pool3d(x[0], {{3}, Shape{1}})},
                         x);
      results.push_back(inferred);
      return results;
    });
  }
}

TEST(CudaTwin, SpatialAveragesOfStrideOne) {
  for (const int64_t channels : {1, 3, 16}) {
    const Tensor input = channels_last::packed(randn({2, channels, 6, 5, 8}), kBFloat16);
    expect_twins({input}, tolerance_of(kBFloat16), [](const Tensors& x) {
      const Tensor image = x[0].requires_grad_().transpose(1, 2)[0][0].unsqueeze(0).contiguous();
      return with_gradients(
          {avg_pool3d(x[0], {{3, 2, 3}, Shape{1}, {1}}), avg_pool2d(image, {{2}, Shape{1}})}, x);
    });
  }
}

TEST(CudaTwin, SpatialAveragesWithEpilogues) {
  for (const int64_t channels : {3, 16}) {
    const auto volume = [&] {
      return channels_last::packed(randn({2, channels, 6, 5, 8}), kFloat16);
    };
    expect_twins({volume(), volume(), randn({1, channels, 1, 1, 1})}, tolerance_of(kFloat16),
                 [](const Tensors& x) {
                   const prim::Window window{
                       .kind = prim::Window::Kind::kSliding, .size = 3, .padding = 1};
                   const prim::Resample pool{{window, window, window}, x[0], empty_like(x[0]), 27};
                   const Formula epilogue =
                       formula([](Expr mean, Expr other, Expr each) { return mean * each + other; },
                               pool.target, x[1], x[2]);
                   dispatch(prim::Region{pool, epilogue, {pool.target}, {}, false});
                   return Tensors{pool.target};
                 });
  }
}

TEST(CudaTwin, NearestCodes) {
  for (const int64_t width : {2, 37}) {
    // Whole numbers, so that distances are exact and ties are many.
    const Tensor rows = randint(-3, 4, {333, width}).to(kFloat16);
    fill_(rows[7], std::nan(""));
    expect_twins({rows, randint(-3, 4, {150, width}).to(kFloat32)}, 0,
                 [](const Tensors& x) { return Tensors{nearest_code(x[0], x[1])}; });
  }
}

TEST(CudaTwin, SpatialInterpolation) {
  expect_twins_in_both_layouts({2, 8, 9, 10}, [](const Tensor& x) {
    return Tensors{interpolate(x, {Shape{20, 7}}), interpolate(x, {Shape{4, 23}, {}, "bilinear"}),
                   interpolate(x, {Shape{13, 6}, {}, "bicubic", true})};
  });
}

}  // namespace
}  // namespace mezzo::testing
