#include "mezzo/cuda/conv/implicit_gemm.h"

#include <random>

#include "mezzo/core/channels_last.h"
#include "mezzo/core/dispatch.h"
#include "mezzo/core/map.h"
#include "mezzo/core/primitives.h"
#include "mezzo/core/views.h"
#include "mezzo/cuda/conv/depthwise.h"
#include "mezzo/cuda/conv/halo_weight_gradient.h"
#include "mezzo/tests/convolutions.h"
#include "mezzo/tests/cuda/twins.h"

namespace mezzo::testing {
namespace {

using prim::Convolution;
using Pass = prim::ConvolutionPass;

enum class Ending : uint8_t { kNone, kMoments, kMaskedSums, kBySample };
enum class Beginning : uint8_t { kNone, kResidual, kBySample };

/// The convolution's tensors, two like its result, and values by channel and by sample. Small whole
/// numbers make every sum exact.
Tensors whole_numbers_for(Pass pass, const Convolution& c) {
  const Tensor& result = c.result(pass);
  const auto like = [&](DType dtype) {
    return channels_last::packed(randn(result.shape()), dtype);
  };
  Tensors inputs{c.input,
                 c.weight,
                 c.output,
                 like(result.dtype()),
                 like(kFloat32),
                 randn({1, result.size(1), 1, 1, 1}),
                 randn({result.size(0), result.size(1), 1, 1, 1})};
  for (Tensor& x : inputs) x = map([](Expr value) { return round(value); }, x);
  return inputs;
}

prim::Region region_for(Pass pass, const Convolution& c, const Tensors& x, Ending ending) {
  prim::Region region;
  region.anchor = prim::Convolve<Pass::kOutput>{c};
  if (pass == Pass::kInputGradient) region.anchor = prim::Convolve<Pass::kInputGradient>{c};
  const Tensor& y = c.result(pass);
  const auto sums = [&](int64_t samples, DType dtype) {
    return channels_last::empty({samples, y.size(1), 1, 1, 1}, dtype, y.device());
  };
  if (ending == Ending::kNone) {
    region.epilogue = value_of(y);
    region.stored = {empty_like(y)};
  } else if (ending == Ending::kMoments) {
    region.epilogue = formula([](Expr v) { return std::array{v, v * v}; }, y);
    region.column_sums = {sums(1, kFloat64), sums(1, kFloat64)};
  } else if (ending == Ending::kMaskedSums) {
    const auto masked = [](Expr v, Expr other, Expr wide, Expr mean) {
      const Expr g = where(other > 0, v + other, 0);
      return std::array{g, g * (wide - mean), g};
    };
    region.epilogue = formula(masked, y, x[3], x[4], x[5]);
    region.stored = {empty_like(y)};
    region.column_sums = {sums(1, kFloat32), sums(1, kFloat32)};
    region.keeps_subject = false;
  } else {
    const auto shifted = [](Expr v, Expr keep, Expr shift) {
      return std::array{v + shift, keep * (v + shift)};
    };
    const Tensor keep = empty_like(y, kBool);
    store(keep, formula([](Expr v) { return v > 0; }, x[3]));
    region.epilogue = formula(shifted, y, keep, x[6]);
    region.stored = {empty_like(y, kFloat32)};
    region.column_sums = {sums(y.size(0), kFloat32)};
  }
  return region;
}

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
      Tensors results = region.stored;
      results.insert(results.end(), region.column_sums.begin(), region.column_sums.end());
      results.insert(results.end(), prologue.outputs.begin(), prologue.outputs.end());
      if (region.keeps_subject) results.push_back(region.subject());
      cuda::Launcher* gpu = launcher_for(x[0].device());
      if (gpu == nullptr || gpu->architecture() != 90) {
        dispatch(region);
        return results;
      }
      const std::vector tilings = cuda::implicit_tilings(*gpu, pass, c, region);
      MEZZO_CHECK(!tilings.empty(), "no tiling fits");
      const cuda::ImplicitTiling& tiling = tilings[index % tilings.size()];
      for (Tensor& sums : region.column_sums)
        sums = channels_last::empty(sums.shape().with(2, tiling.sum_parts(sums.size(0))),
                                    sums.dtype(), sums.device());
      cuda::run_implicit_gemm(*gpu, tiling, c, region);
      for (size_t i = 0; i < region.column_sums.size(); ++i) {
        Tensor& total = results[region.stored.size() + i];
        total = sum_to(total.shape(), value_of(region.column_sums[i]), total.dtype());
      }
      return results;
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
  const auto pick = [&](int64_t least, int64_t most) {
    return least + static_cast<int64_t>(generator() % (most - least + 1));
  };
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

TEST(CudaTwin, SlidingDepthwiseConvolutions) {
  const Shape ones{1, 1, 1};
  const std::array cases = {
      convolution_of({3, 40, 1, 17, 13}, {40, 1, 1, 7, 7}, {ones, {0, 3, 3}, ones, 40}, kBFloat16),
      convolution_of({2, 128, 2, 9, 12}, {128, 1, 1, 3, 2}, {ones, {0, 2, 0}, ones, 128},
                     kFloat32)};
  for (const Convolution& original : cases) {
    for (const Pass pass : kConvolutionPasses) {
      SCOPED_TRACE(describe(pass, original));
      ASSERT_TRUE(cuda::suits_sliding_depthwise(original));
      expect_twins(whole_numbers_for(pass, original), 0, [&](const Tensors& x) {
        Convolution c{x[0], x[1], x[2], original.geometry};
        Formula epilogue;
        Tensor result = c.result(pass);
        if (pass == Pass::kOutput) {
          epilogue = formula([](Expr v, Expr other, Expr bias) { return v * other + bias; }, result,
                             x[3], x[5]);
          result = empty_like(result, kFloat32);
        }
        if (cuda::Launcher* gpu = launcher_for(x[0].device())) {
          c.result(pass) = result;
          cuda::run_sliding_depthwise(*gpu, pass, c, epilogue);
        } else {
          dispatch_pass(pass, c);
          if (epilogue.program != nullptr) store(result, epilogue);
        }
        return Tensors{result};
      });
    }
  }
}

}  // namespace
}  // namespace mezzo::testing
