// Work between layouts, and on unaligned matrices, against its CPU twin.

#include "mezzo/core/dispatch.h"
#include "mezzo/core/map.h"
#include "mezzo/core/views.h"
#include "mezzo/cuda/gemm/small_gemms.h"
#include "mezzo/ops/join.h"
#include "mezzo/ops/pad.h"
#include "mezzo/ops/softmax.h"
#include "mezzo/tests/cuda/twins.h"

namespace mezzo::testing {
namespace {

TEST(CudaTwin, TilesTurnOperandsOfAnyShape) {
  for (const auto& [shape, dtype] : {std::pair(Shape{3, 203, 264}, kBFloat16),
                                     {{2, 30001, 3}, kUInt8},
                                     {{2, 3, 30001}, kFloat32},
                                     {{5, 130, 257}, kFloat64}}) {
    SCOPED_TRACE(concat(shape));
    const auto values = [dtype = dtype](const Shape& size) {
      return randint(0, 9, size).to(dtype);
    };
    const Shape turned{shape[0], shape[2], shape[1]};
    expect_twins({values(shape), values(turned), values({shape[2]})}, 0, [](const Tensors& x) {
      const Tensor across = views::transposed(x[1]);
      const auto blend = [](Expr a, Expr b, Expr c, Expr bias) { return a * b + c + bias; };
      return Tensors{map(blend, x[0], across, views::flip(across, 1), x[2]),
                     sum_to(x[0].shape().with(2, 1), formula(blend, x[0], across, 1, 1), kFloat64)};
    });
  }
}

TEST(CudaTwin, TilesInterleaveNarrowPieces) {
  expect_twins({randn({131, 9, 130}).to(kFloat16), randn({50001, 5})}, 0, [](const Tensors& x) {
    const Tensor rows = x[1].narrow(1, 1, 3);
    return Tensors{stack(unbind(x[0], 0), 2), stack(unbind(x[0].narrow(2, 0, 127), 0), 2),
                   cat({rows, rows.to(kFloat16), rows.narrow(1, 2, 1)}, 1)};
  });
}

TEST(CudaTwin, TilesServeSoftmaxAlongAnyAxis) {
  for (const Shape& shape :
       {Shape{5, 21, 1301}, {40, 301, 130}, {2, 1100, 64}, {140, 9001, 1}, {999, 301, 1}}) {
    SCOPED_TRACE(concat(shape));
    const Shape turned{shape[2], shape[1], shape[0]};
    expect_twins({randn(shape), randn(turned)}, tolerance_of(kFloat32), [](const Tensors& x) {
      const Tensor y = softmax(x[0].requires_grad_(), 1);
      return Tensors{y, autograd::grad({y}, {x[0]}, {views::transpose(x[1], 0, 2)})[0]};
    });
  }
}

TEST(CudaTwin, NoiseIsTheSameInEveryLayout) {
  expect_twins({randn({7, 148, 131})}, 0,
               [](const Tensors& x) { return Tensors{dropout(x[0].transpose(1, 2), 0.5)}; });
}

TEST(CudaTwin, PaddingWithOwnEntries) {
  for (const PadMode mode : {PadMode::kReflect, PadMode::kReplicate, PadMode::kCircular}) {
    expect_twins({randint(-3, 4, {3, 11, 5, 7}, kBFloat16)}, 0, [mode](const Tensors& x) {
      const Tensor images = mode == PadMode::kReplicate ? x[0].permute({0, 3, 1, 2}) : x[0];
      const Tensor leaf = images.detach().requires_grad_(), y = pad(leaf, {4, 3, -1, 4}, mode);
      return Tensors{y, autograd::grad({y}, {leaf}, {y.detach()})[0]};
    });
  }
}

TEST(CudaTwin, SmallGemmsTakeAnySizesAndStrides) {
  int turn = 0;
  for (const Shape& sizes : {Shape{49, 32, 49}, {7, 75, 130}, {131, 5, 9}, {13, 33, 21}}) {
    const auto factor = [](int64_t rows, int64_t columns, bool by_rows) {
      const Tensor x = randint(-2, 3, by_rows ? Shape{3, rows, columns} : Shape{3, columns, rows});
      return by_rows ? x.to(kBFloat16) : views::transposed(x.to(kBFloat16));
    };
    const Tensor start = randint(-2, 3, {3, sizes[0], sizes[2]}, turn == 3 ? kFloat32 : kBFloat16);
    const Tensors inputs = {factor(sizes[0], sizes[1], turn % 2 == 0),
                            factor(sizes[1], sizes[2], turn < 2), start};
    expect_twins(inputs, 0, [&](const Tensors& x) {
      const prim::Matmul gemm{x[0], x[1], x[2], {}, /*accumulate=*/turn % 2 == 1};
      cuda::Launcher* gpu = launcher_for(x[0].device());
      EXPECT_TRUE(cuda::suits_small_gemms(gemm));
      gpu != nullptr ? cuda::run_small_gemms(*gpu, gemm) : dispatch(gemm);
      return Tensors{x[2]};
    });
    ++turn;
  }
}

}  // namespace
}  // namespace mezzo::testing
