#include "mezzo/core/channels_last.h"
#include "mezzo/ops/ctc_loss.h"
#include "mezzo/ops/grid_sample.h"
#include "mezzo/tests/cuda/twins.h"

namespace mezzo::testing {
namespace {

/// Coordinates in odd 64ths, which both devices turn into the same pixels.
void expect_twin_samples(const Tensor& input, const Shape& grid, const GridSampleOptions& options) {
  const Tensor points = ((randint(-48, 48, grid) * 2 + 1) / 64).to(input.dtype());
  expect_twins({input, points}, 4 * tolerance_of(input.dtype()), [&](const Tensors& x) {
    return with_gradients({grid_sample(x[0].requires_grad_(), x[1].requires_grad_(), options)}, x);
  });
}

TEST(CudaTwin, GridSamples) {
  expect_twin_samples(randn({3, 8, 9, 7}), {3, 11, 13, 2}, {"bilinear", "zeros", false});
  expect_twin_samples(channels_last::packed(randn({2, 5, 6, 7}), kBFloat16), {2, 3, 5, 2},
                      {"bicubic", "reflection", true});
  expect_twin_samples(randn({2, 1, 4, 5, 6}, kFloat64), {2, 7, 8, 9, 3},
                      {"bilinear", "border", false});
}

TEST(CudaTwin, CtcPaths) {
  // The widest rows need several states for each thread, and then too much shared memory.
  for (const int64_t room : {9, 1600}) {
    const Tensors inputs = {randn({24, 3, 6}, kFloat64), randint(1, 6, {3, room}),
                            tensor<int64_t>({24, 20, 5}), tensor<int64_t>({9, 4, 0})};
    expect_twins(inputs, tolerance_of(kFloat64), [](const Tensors& x) {
      return with_gradients({ctc_loss(x[0].requires_grad_(), x[1], x[2], x[3])}, {x[0]});
    });
  }
}

}  // namespace
}  // namespace mezzo::testing
