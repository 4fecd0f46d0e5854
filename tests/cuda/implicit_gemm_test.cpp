#include "mezzo/cuda/conv/implicit_gemm.h"

#include <random>

#include "mezzo/core/dispatch.h"
#include "mezzo/core/map.h"
#include "mezzo/core/primitives.h"
#include "mezzo/core/views.h"
#include "mezzo/cuda/conv/halo_weight_gradient.h"
#include "mezzo/tests/cuda/convolution_regions.h"
#include "mezzo/tests/cuda/twins.h"

namespace mezzo::testing {
namespace {

using prim::Convolution;
using Pass = prim::ConvolutionPass;

enum class Beginning : uint8_t { kNone, kResidual, kBySample };

/// Makes the source, which must then be another tensor, of two like it and of some values.
prim::Map prologue_for(const Tensor& source, const Tensor& operand, Beginning beginning) {
  const bool by_sample = beginning == Beginning::kBySample;
  const Tensor other = empty_like(operand, by_sample ? kFloat32 : operand.dtype()),
               shifts = empty({by_sample ? source.size(0) : 1, source.size(1), 1, 1, 1}, kFloat32,
                              source.device());
  store(other, formula([](Expr v) { return 1 - abs(v); }, operand));
  store(shifts, value_of(views::corner(operand, shifts.shape())));
  const auto rectified = [](Expr v, Expr w, Expr shift) { return maximum(v + shift + w, 0); };
  if (!by_sample) return {formula(rectified, operand, other, shifts), {source}};
  const auto both = [](Expr v, Expr w, Expr shift) { return std::array{v + w, v + shift}; };
  return {formula(both, operand, other, shifts), {empty_like(other), source}};
}

void expect_exact_tilings(Pass pass, const Convolution& original, Ending ending,
                          Beginning beginning = Beginning::kNone) {
  constexpr size_t kMostTilings = 2;
  // Without a GPU, compiling one tiling of each case says enough.
  for (size_t index = 0; index < (cuda_is_available() ? kMostTilings : 1); ++index) {
    SCOPED_TRACE(concat(describe(pass, original), ", tiling ", index));
    expect_twins(whole_numbers_for(pass, original), 0, [&](const Tensors& x) {
      Convolution c{x[0], x[1], x[2], original.geometry};
      prim::Map prologue;
      if (Tensor& source = pass == Pass::kOutput ? c.input : c.output;
          beginning != Beginning::kNone) {
        const Tensor operand = std::exchange(source, empty_like(source));
        prologue = prologue_for(source, operand, beginning);
      }
      prim::Region region = region_for(pass, c, x, ending);
      region.prologue = prologue;
      cuda::Launcher* gpu = launcher_for(x[0].device());
      if (gpu == nullptr || gpu->architecture() != 90) {
        dispatch(region);
        return results_of_region(region);
      }
      const std::vector tilings = cuda::implicit_tilings(*gpu, pass, c, region);
      MEZZO_CHECK(!tilings.empty(), "no tiling fits");
      const cuda::ImplicitTiling& tiling = tilings[index % tilings.size()];
      if (!region.column_sums.empty())
        divide_sums(region, tiling.sum_parts(region.column_sums[0].size(0)));
      cuda::run_implicit_gemm(*gpu, tiling, c, region);
      return results_of_region(region);
    });
  }
}

TEST(CudaTwin, ImplicitGemmsOfPointwiseConvolutions) {
  const prim::ConvolutionGeometry pointwise{{1, 1, 1}, {0, 0, 0}, {1, 1, 1}};
  const Convolution c =
      convolution_of({3, 72, 1, 19, 23}, {232, 72, 1, 1, 1}, pointwise, kBFloat16);
  expect_exact_tilings(Pass::kOutput, c, Ending::kMoments);
  expect_exact_tilings(Pass::kInputGradient, c, Ending::kMaskedSums);
}

TEST(CudaTwin, ImplicitGemmsOfBottlenecks) {
  if (!cuda_is_available()) GTEST_SKIP() << "these compile as the wider ones do";
  const prim::ConvolutionGeometry pointwise{{1, 1, 1}, {0, 0, 0}, {1, 1, 1}};
  for (const auto& [inputs, outputs] : {std::pair{16, 96}, std::pair{120, 24}}) {
    const Convolution c =
        convolution_of({3, inputs, 1, 19, 23}, {outputs, inputs, 1, 1, 1}, pointwise, kBFloat16);
    expect_exact_tilings(Pass::kOutput, c, Ending::kMoments);
    expect_exact_tilings(Pass::kInputGradient, c, Ending::kMaskedSums);
    expect_exact_tilings(Pass::kOutput, c, Ending::kBySample, Beginning::kResidual);
    expect_exact_tilings(Pass::kInputGradient, c, Ending::kNone, Beginning::kBySample);
  }
}

TEST(CudaTwin, ImplicitGemmsWithPrologues) {
  const prim::ConvolutionGeometry pointwise{{1, 1, 1}, {0, 0, 0}, {1, 1, 1}};
  const Convolution c =
      convolution_of({3, 216, 1, 19, 23}, {232, 216, 1, 1, 1}, pointwise, kBFloat16);
  expect_exact_tilings(Pass::kOutput, c, Ending::kMoments, Beginning::kResidual);
  expect_exact_tilings(Pass::kInputGradient, c, Ending::kBySample, Beginning::kBySample);
  const Convolution many =
      convolution_of({70, 64, 1, 37, 41}, {120, 64, 1, 1, 1}, pointwise, kFloat16);
  expect_exact_tilings(Pass::kOutput, many, Ending::kBySample, Beginning::kBySample);
  expect_exact_tilings(Pass::kInputGradient, many, Ending::kNone, Beginning::kResidual);
}

TEST(CudaTwin, ImplicitGemmsWithHalos) {
  const Shape ones{1, 1, 1};
  const Convolution volume =
      convolution_of({2, 32, 4, 15, 8}, {32, 32, 3, 3, 3}, {ones, ones, ones}, kFloat16);
  expect_exact_tilings(Pass::kInputGradient, volume, Ending::kBySample);
  const Convolution image = convolution_of({2, 64, 1, 16, 14}, {128, 64, 1, 3, 2},
                                           {ones, {0, 1, 2}, {1, 1, 2}}, kBFloat16);
  expect_exact_tilings(Pass::kOutput, image, Ending::kNone);
}

TEST(CudaTwin, ImplicitGemmsWithStrides) {
  const Convolution c = convolution_of({5, 40, 3, 9, 14}, {48, 40, 1, 3, 4},
                                       {{2, 2, 3}, {0, 1, 2}, {1, 1, 1}}, kBFloat16);
  expect_exact_tilings(Pass::kOutput, c, Ending::kBySample);
  expect_exact_tilings(Pass::kInputGradient, c, Ending::kMoments);
}

TEST(CudaTwin, ImplicitGemmsWithManyTilesAndJobsToABlock) {
  if (!cuda_is_available()) GTEST_SKIP() << "these compile as the smaller ones do";
  const Shape ones{1, 1, 1};
  const Convolution pointwise =
      convolution_of({2, 32, 1, 70, 45}, {1032, 32, 1, 1, 1}, {ones, {0, 0, 0}, ones}, kBFloat16);
  expect_exact_tilings(Pass::kOutput, pointwise, Ending::kMaskedSums);
  const Convolution samples =
      convolution_of({150, 32, 1, 24, 15}, {32, 32, 1, 2, 2}, {ones, {0, 1, 0}, ones}, kBFloat16);
  expect_exact_tilings(Pass::kInputGradient, samples, Ending::kBySample);
}

TEST(CudaTwin, ImplicitGemmsOfRandomGeometry) {
  if (!cuda_is_available()) GTEST_SKIP() << "these compile as the chosen ones do";
  std::mt19937 generator(23);
  const auto pick = std::bind_front(random_between, std::ref(generator));
  for (int round = 0; round < 8; ++round) {
    Shape input{pick(1, 3), 8 * pick(4, 18)}, weight{8 * pick(4, 18), input[1]};
    prim::ConvolutionGeometry geometry;
    for (const int64_t size : {pick(3, 4), pick(5, 16), pick(5, 16)}) {
      input.push_back(size);
      weight.push_back(pick(1, 3));
      geometry.stride.push_back(round % 4 < 2 ? 1 : pick(1, 3));
      geometry.padding.push_back(pick(0, 2));
      geometry.dilation.push_back(size > 4 && geometry.stride.back() == 1 ? pick(1, 2) : 1);
    }
    expect_exact_tilings(round % 2 == 0 ? Pass::kOutput : Pass::kInputGradient,
                         convolution_of(input, weight, geometry, kBFloat16),
                         static_cast<Ending>(round / 2));
  }
}

TEST(CudaTwin, WeightGradientsWithHalos) {
  const Shape ones{1, 1, 1};
  const std::array cases = {
      convolution_of({2, 40, 5, 11, 13}, {32, 40, 3, 3, 3}, {ones, ones, ones}, kBFloat16),
      convolution_of({3, 72, 3, 5, 19}, {80, 72, 2, 3, 3}, {ones, {0, 2, 1}, {1, 1, 2}}, kFloat16)};
  for (const Convolution& original : cases) {
    SCOPED_TRACE(describe(Pass::kWeightGradient, original));
    expect_twins(whole_numbers_for(Pass::kOutput, original), 0, [&](const Tensors& x) {
      const Convolution c{x[0], empty_like(x[1], kFloat32), x[2], original.geometry};
      cuda::Launcher* gpu = launcher_for(x[0].device());
      if (gpu != nullptr && gpu->architecture() == 90) {
        EXPECT_TRUE(cuda::suits_halo_weight_gradient(*gpu, c));
        cuda::run_halo_weight_gradient(*gpu, c);
      } else {
        dispatch_pass(Pass::kWeightGradient, c);
      }
      return Tensors{c.weight};
    });
  }
}

}  // namespace
}  // namespace mezzo::testing
