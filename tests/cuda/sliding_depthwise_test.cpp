#include "mezzo/cuda/conv/sliding_depthwise.h"

#include <random>

#include "mezzo/core/dispatch.h"
#include "mezzo/core/primitives.h"
#include "mezzo/tests/cuda/convolution_regions.h"
#include "mezzo/tests/cuda/twins.h"

namespace mezzo::testing {
namespace {

using prim::Convolution;
using Pass = prim::ConvolutionPass;

/// `filter`, `stride` and `padding` are those of an image.
Convolution depthwise_of(const Shape& input, const Shape& filter, const Shape& stride,
                         const Shape& padding, DType dtype) {
  return convolution_of(
      input, {input[1], 1, 1, filter[0], filter[1]},
      {{1, stride[0], stride[1]}, {0, padding[0], padding[1]}, {1, 1, 1}, input[1]}, dtype);
}

void expect_exact_region(Pass pass, const Convolution& original, Ending ending) {
  SCOPED_TRACE(concat(describe(pass, original), ", ending ", static_cast<int>(ending)));
  expect_twins(whole_numbers_for(pass, original), 0, [&](const Tensors& x) {
    const Convolution c{x[0], x[1], x[2], original.geometry};
    prim::Region region = region_for(pass, c, x, ending);
    if (cuda::Launcher* gpu = launcher_for(x[0].device())) {
      const cuda::SlidingTiling tiling = cuda::SlidingTiling::of(*gpu, pass, c, region).value();
      divide_sums(region, tiling.parts);
      cuda::run_sliding_depthwise(*gpu, tiling, c, region);
    } else {
      dispatch(region);
    }
    return results_of_region(region);
  });
}

void expect_exact_pass(Pass pass, const Convolution& original) {
  SCOPED_TRACE(describe(pass, original));
  expect_twins(whole_numbers_for(Pass::kOutput, original), 0, [&](const Tensors& x) {
    const Convolution c{x[0], x[1], x[2], original.geometry};
    if (cuda::Launcher* gpu = launcher_for(x[0].device())) {
      cuda::run_sliding_depthwise(*gpu, cuda::SlidingTiling::of(*gpu, pass, c).value(), c);
    } else {
      dispatch_pass(pass, c);
    }
    return Tensors{c.result(pass)};
  });
}

TEST(CudaTwin, SlidingDepthwiseConvolutions) {
  const std::array cases = {depthwise_of({3, 40, 1, 17, 13}, {7, 7}, {1, 1}, {3, 3}, kBFloat16),
                            depthwise_of({2, 128, 2, 9, 12}, {3, 2}, {1, 1}, {2, 0}, kFloat32),
                            depthwise_of({2, 128, 2, 9, 12}, {3, 2}, {1, 2}, {2, 0}, kFloat32)};
  for (const Convolution& c : cases) {
    for (const Pass pass : kConvolutionPasses) expect_exact_pass(pass, c);
    expect_exact_region(Pass::kOutput, c, Ending::kAffine);
  }
}

TEST(CudaTwin, SlidingDepthwiseConvolutionsWithSums) {
  const Convolution strided = depthwise_of({5, 144, 1, 30, 27}, {3, 3}, {2, 2}, {1, 1}, kBFloat16);
  expect_exact_region(Pass::kOutput, strided, Ending::kMoments);
  expect_exact_region(Pass::kInputGradient, strided, Ending::kMaskedSums);
  expect_exact_region(Pass::kOutput,
                      depthwise_of({3, 24, 2, 14, 14}, {5, 5}, {1, 1}, {2, 2}, kFloat16),
                      Ending::kBySample);
}

TEST(CudaTwin, SlidingDepthwiseConvolutionsOfRandomGeometry) {
  if (!cuda_is_available()) GTEST_SKIP() << "these compile as the chosen ones do";
  std::mt19937 generator(29);
  const auto pick = std::bind_front(random_between, std::ref(generator));
  for (int round = 0; round < 24; ++round) {
    Shape input{pick(1, 5), pick(16, 50) << pick(0, 2), pick(1, 2)}, filter, stride, padding;
    for (int axis = 0; axis < 2; ++axis) {
      filter.push_back(pick(1, 5));
      stride.push_back(pick(1, round % 3 == 0 ? 3 : 2));
      padding.push_back(pick(0, filter.back() - 1));
      input.push_back(std::max<int64_t>(filter.back() - 2 * padding.back(), 1) + pick(0, 30));
    }
    const Convolution c =
        depthwise_of(input, filter, stride, padding, round / 4 % 2 == 0 ? kBFloat16 : kFloat16);
    expect_exact_region(Pass::kOutput, c, static_cast<Ending>(round % 4));
    expect_exact_region(Pass::kInputGradient, c, static_cast<Ending>((round + 1) % 4));
    expect_exact_pass(Pass::kWeightGradient, c);
  }
}

}  // namespace
}  // namespace mezzo::testing
