#include "mezzo/core/dispatch.h"
#include "mezzo/core/views.h"
#include "mezzo/cuda/gemm/quantize.h"
#include "mezzo/tests/cuda/twins.h"

namespace mezzo::testing {
namespace {

constexpr int kLeastFloat8Architecture = 89;

prim::Float8Matrix new_float8_matrix(const Shape& shape, DType format, Device device) {
  return {empty(shape, format, device), empty({shape[1], round_up(shape[0], 16)}, format, device),
          empty({}, kFloat32, device)};
}

Tensors outputs_of(const prim::Quantize& work) {
  Tensors outputs = work.stored;
  outputs.insert(outputs.end(), work.column_sums.begin(), work.column_sums.end());
  for (const auto& [values, transposed, scale] : work.casts)
    outputs.insert(outputs.end(), {cast(values, kFloat32), cast(transposed, kFloat32), scale});
  return outputs;
}

/// Two casts of different sizes, with a stored result and sums. Small whole numbers keep all exact.
prim::Quantize two_casts(const Tensor& x, const Tensor& other, DType format) {
  const auto results = [](Expr a, Expr b) { return std::array{a - b, a * b, (a + b) * 64, a * b}; };
  return {formula(results, x, other),
          x.shape(),
          {empty(x.shape(), kFloat32, x.device())},
          {new_float8_matrix(x.shape(), format, x.device()),
           new_float8_matrix(x.shape(), format, x.device())},
          {empty({x.size(1)}, kFloat32, x.device())}};
}

TEST(CudaTwin, Quantize) {
  for (const auto& [shape, format] : {std::pair{Shape{5, 32}, kFloat8E4M3},
                                      {{9001, 544}, kFloat8E4M3},
                                      {{128, 64}, kFloat8E5M2}}) {
    const Tensors inputs = {randint(-30, 31, shape).to(kBFloat16),
                            randint(-9, 9, shape).to(kBFloat16)};
    // The second time, the guess is right.
    for (int time = 0; time < 2; ++time) {
      expect_twins(inputs, 0, [&](const Tensors& x) {
        const prim::Quantize work = two_casts(x[0], x[1], format);
        cuda::Launcher* gpu = launcher_for(x[0].device());
        if (gpu != nullptr && gpu->architecture() >= kLeastFloat8Architecture) {
          cuda::launch_quantize(*gpu, work, shape[0]);
          return outputs_of(work);
        }
        const prim::Quantize plain =
            two_casts(on_device(x[0], kCPU), on_device(x[1], kCPU), format);
        dispatch(plain);
        return outputs_of(plain);
      });
    }
  }
}

TEST(CudaTwin, QuantizeSeveralMatrices) {
  const Tensors inputs = {randn({200, 96}).to(kBFloat16), (randn({200, 96}) * 100).to(kBFloat16),
                          (randn({200, 96}) / 100).to(kBFloat16), randn({200, 96})};
  expect_twins(inputs, 0, [&](const Tensors& x) {
    cuda::Launcher* gpu = launcher_for(x[0].device());
    const bool launches = gpu != nullptr && gpu->architecture() >= kLeastFloat8Architecture;
    const auto each = [](Expr a, Expr b, Expr c, Expr d) { return std::array{a, b, c, d}; };
    prim::Quantize work{{&program_of(each)}, x[0].shape()};
    for (const Tensor& matrix : x) {
      const Tensor source = launches ? matrix : on_device(matrix, kCPU);
      work.formula.operands.emplace_back(source);
      work.casts.push_back(new_float8_matrix(work.shape, kFloat8E4M3, source.device()));
    }
    launches ? cuda::launch_quantize(*gpu, work, 0) : dispatch(work);
    return outputs_of(work);
  });
}

TEST(CudaTwin, ScaledGemmWithCasts) {
  if (cuda_is_available() && launcher_for(kCUDA)->architecture() < kLeastFloat8Architecture)
    GTEST_SKIP() << "this GPU has no FP8";
  struct Case {
    int64_t m, k, n;
    DType format;
  };
  for (const Case& c : {Case{37, 32, 96, kFloat8E4M3}, {9001, 288, 416, kFloat8E5M2}}) {
    const Tensors inputs = {randint(-1, 2, {c.m, c.k}), randint(-1, 2, {c.n, c.k}),
                            randint(-3, 4, {c.n}).to(kBFloat16),
                            randint(-9, 9, {c.m, c.n}).to(kBFloat16)};
    expect_twins(inputs, 0, [&](const Tensors& x) {
      const Device device = x[0].device();
      const Tensor product = empty({c.m, c.n}, kBFloat16, device);
      const prim::ScaledRegion region{
          {{cast(x[0], c.format), views::transposed(cast(x[1], kFloat8E4M3)), product, x[2]},
           filled({}, 4, kFloat32, device),
           filled({}, 0.5, kFloat32, device),
           /*fast_accumulation=*/true},
          two_casts(product, x[3], c.format)};
      cuda::Launcher* gpu = launcher_for(device);
      if (gpu != nullptr && gpu->architecture() == 90) {
        EXPECT_TRUE(cuda::launch_scaled_region(*gpu, region, c.m));
      } else {
        dispatch(region);
      }
      Tensors outputs = outputs_of(region.epilogue);
      outputs.push_back(product);
      return outputs;
    });
  }
}

TEST(Float8, OnlyLargeLayersOnLaterGpusTakeIt) {
  EXPECT_TRUE(cuda::float8_pays(90, 8192, 768, 3072));
  EXPECT_FALSE(cuda::float8_pays(90, 8192, 256, 256));
  EXPECT_FALSE(cuda::float8_pays(90, 32, 4096, 4096));
  try {
    cuda::float8_pays(80, 1, 1, 1);
    ADD_FAILURE() << "Ampere was taken to have FP8";
  } catch (const Error& error) {
    EXPECT_NE(std::string(error.what()).find("this one has 8.0; use bfloat16"), std::string::npos);
  }
}

}  // namespace
}  // namespace mezzo::testing
