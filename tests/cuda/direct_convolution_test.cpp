#include "mezzo/cuda/conv/direct_convolution.h"

#include "mezzo/core/map.h"
#include "mezzo/tests/convolutions.h"
#include "mezzo/tests/cuda/twins.h"

namespace mezzo::testing {
namespace {

using prim::Convolution;
using Pass = prim::ConvolutionPass;

/// With small whole numbers every sum is exact, so the results must be equal.
void expect_exact(Pass pass, const Convolution& original, bool with_epilogue) {
  SCOPED_TRACE(describe(pass, original));
  const Tensor& result = original.result(pass);
  Tensors inputs{original.input,
                 original.weight,
                 original.output,
                 copy_of(result),
                 randn({1, result.size(1), 1, 1, 1}),
                 randn({1})};
  for (Tensor& x : inputs) x = map([](Expr value) { return round(value); }, x);
  expect_twins(inputs, 0, [&](const Tensors& x) {
    Convolution c{x[0], x[1], x[2], original.geometry};
    Formula epilogue;
    if (pass == Pass::kWeightGradient && with_epilogue) {
      c.weight = copy_of(c.weight, kFloat32);
    } else if (with_epilogue) {
      epilogue = formula([](Expr sum, Expr other, Expr bias, Expr single,
                            Expr number) { return maximum(sum + bias, other) * number + single; },
                         c.result(pass), x[3], x[4], x[5], 2);
    }
    cuda::Launcher* gpu = launcher_for(x[0].device());
    const std::optional tiling =
        gpu != nullptr ? cuda::DirectTiling::choose(*gpu, pass, c) : std::nullopt;
    // A GPU with less shared memory leaves some of these to cuDNN.
    MEZZO_CHECK(tiling || gpu == nullptr || gpu->most_shared_bytes() < (227 << 10),
                "no tiling fits");
    if (tiling) {
      cuda::DirectConvolution(*tiling).run(*gpu, c, epilogue);
    } else {
      dispatch_pass(pass, c);
      if (epilogue.program != nullptr) store(c.result(pass), epilogue);
    }
    return Tensors{c.result(pass)};
  });
}

TEST(CudaTwin, DirectConvolutionsOfModels) {
  const Shape ones{1, 1, 1}, twos{2, 2, 2};
  const std::array cases = {
      convolution_of({2, 3, 9, 30, 32}, {64, 3, 7, 7, 7}, {{1, 2, 2}, {3, 3, 3}, ones}, kBFloat16),
      convolution_of({2, 64, 9, 30, 29}, {64, 4, 3, 3, 3}, {twos, ones, ones, 16}, kFloat16),
      convolution_of({3, 8, 50, 45, 70}, {8, 8, 3, 3, 3}, {ones, ones, ones}, kFloat16)};
  for (const Convolution& c : cases) {
    for (Pass pass : kConvolutionPasses) expect_exact(pass, c, true);
  }
}

/// These have three column tiles, or a last slice with fewer bands, or several slices of a group.
TEST(CudaTwin, DirectConvolutionsOfOddGroups) {
  struct Layer {
    int64_t groups, inputs, outputs, stride;
  };
  constexpr std::array kLayers = {Layer{3, 24, 24, 1},   Layer{5, 24, 24, 2}, Layer{13, 8, 8, 1},
                                  Layer{7, 16, 8, 2},    Layer{2, 48, 40, 1}, Layer{3, 20, 18, 1},
                                  Layer{2, 112, 120, 2}, Layer{2, 17, 21, 1}};
  for (const auto& [groups, inputs, outputs, stride] : kLayers) {
    const Convolution c =
        convolution_of({3, groups * inputs, 1, 15, 18}, {groups * outputs, inputs, 1, 3, 3},
                       {{1, stride, stride}, {0, 1, 1}, {1, 1, 1}, groups}, kBFloat16);
    for (Pass pass : kConvolutionPasses) expect_exact(pass, c, groups != 2);
  }
}

TEST(CudaTwin, DirectConvolutionsWithFoldedTargets) {
  struct Layer {
    int64_t inputs, outputs, width, taps, stride, padding;
  };
  constexpr std::array kLayers = {Layer{1, 4, 64, 3, 1, 1}, Layer{4, 4, 38, 3, 1, 1},
                                  Layer{1, 3, 44, 5, 1, 0}, Layer{3, 1, 42, 2, 1, 1},
                                  Layer{4, 8, 68, 3, 2, 1}, Layer{2, 2, 80, 4, 2, 1},
                                  Layer{1, 5, 48, 5, 2, 2}, Layer{5, 9, 72, 4, 4, 0}};
  for (const auto& [inputs, outputs, width, taps, stride, padding] : kLayers) {
    const Convolution c =
        convolution_of({2, inputs, 5, 19, width}, {outputs, inputs, 3, 2, taps},
                       {{1, stride, stride}, {1, 0, padding}, {1, 1, 1}}, kBFloat16);
    for (Pass pass : kConvolutionPasses) expect_exact(pass, c, inputs != 2);
  }
}

TEST(CudaTwin, DirectConvolutionsOfRandomGeometry) {
  std::seed_seq seed{8};
  std::mt19937 random(seed);
  for (int i = 0; i < (cuda_is_available() ? 60 : 3); ++i) {
    expect_exact(kConvolutionPasses[i % 3],
                 random_convolution(random, false, i % 2 == 0 ? kFloat16 : kBFloat16), i % 4 == 0);
  }
}

}  // namespace
}  // namespace mezzo::testing
