#include "mezzo/core/channels_last.h"
#include "mezzo/ops/interpolate.h"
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

TEST(CudaTwin, SpatialInterpolation) {
  expect_twins_in_both_layouts({2, 8, 9, 10}, [](const Tensor& x) {
    return Tensors{interpolate(x, {Shape{20, 7}}), interpolate(x, {Shape{4, 23}, {}, "bilinear"}),
                   interpolate(x, {Shape{13, 6}, {}, "bicubic", true})};
  });
}

}  // namespace
}  // namespace mezzo::testing
