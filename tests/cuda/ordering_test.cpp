// Sort and Scan against their CPU twins, at lengths that reach each path.

#include "mezzo/ops/ordering.h"

#include "mezzo/ops/scan.h"
#include "mezzo/tests/cuda/twins.h"

namespace mezzo::testing {
namespace {

TEST(CudaTwin, OrderingSortsRowsOfAnyLengthStably) {
  for (DType dtype : {kBool, kInt64, kBFloat16, kFloat32, kFloat64}) {
    for (const Shape& shape : {Shape{5, 1}, {70001, 3}, {7, 2048}, {3, 2049}, {2, 50257}}) {
      Tensor values = randint(-99, 99, shape).to(dtype);
      if (is_floating(dtype)) values = sqrt(values + 90);  // With some NaN.
      expect_twins({values}, 0, [](const Tensors& x) {
        const auto [up, up_places] = sort(x[0]);
        return Tensors{nan_to_num(up), up_places, argsort(x[0], -1, /*descending=*/true)};
      });
    }
  }
}

TEST(CudaTwin, OrderingScansLinesOfAnyLength) {
  for (const Shape& shape :
       {Shape{9, 7, 3}, {2, 100, 4000}, {3, 1000, 2}, {2, 9001, 3}, {1, 17'000'000, 1}}) {
    expect_twins({randint(0, 2, shape, kBool)}, 0,
                 [](const Tensors& x) { return Tensors{cumsum(x[0], 1)}; });
    if (shape.numel() > 1'000'000) continue;
    expect_twins(
        {rand(shape).to(kFloat16), 1 + randn(shape, kFloat64) / 100}, 1e-4,
        [](const Tensors& x) { return Tensors{cumsum(x[0], 1, kFloat32), cumprod(x[1], 1)}; });
  }
}

}  // namespace
}  // namespace mezzo::testing
