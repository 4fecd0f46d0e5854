// Sorting, selection, scans and searches against their CPU twins, at sizes that reach each path.

#include "mezzo/ops/ordering.h"

#include "mezzo/ops/index.h"
#include "mezzo/ops/scan.h"
#include "mezzo/tests/cuda/twins.h"

namespace mezzo::testing {
namespace {

/// With many ties, and in floats some NaN and both zeros.
Tensor values_to_order(const Shape& shape, DType dtype) {
  const Tensor integers = randint(-99, 99, shape).to(dtype);
  return is_floating(dtype) ? sqrt(integers + 90) * randint(-1, 2, shape).to(dtype) : integers;
}

/// CUB is slow to compile, so without a GPU each shape takes one dtype.
void for_each_case(const std::vector<Shape>& shapes,
                   const std::function<Tensors(const Tensors&)>& work) {
  const std::array dtypes = {kFloat32, kBFloat16, kInt64, kFloat64, kBool};
  for (size_t i = 0; i < shapes.size(); ++i) {
    for (size_t k = 0; k < (cuda_is_available() ? 3U : 1U); ++k) {
      const DType dtype = dtypes[(i + 2 * k) % dtypes.size()];
      SCOPED_TRACE(concat(shapes[i], ' ', dtype));
      expect_twins({values_to_order(shapes[i], dtype)}, 0, work);
    }
  }
}

TEST(CudaTwin, OrderingSortsRowsOfAnyLengthStably) {
  for_each_case({{7001, 3}, {5, 200}, {2, 60257}, {3, 2049}}, [](const Tensors& x) {
    const auto [up, up_places] = sort(x[0]);
    return Tensors{nan_to_num(up), up_places, argsort(x[0], -1, /*descending=*/true)};
  });
}

TEST(CudaTwin, OrderingSkipsDigitsThatARowShares) {
  // The rows have no, one, two and all digits to sort by.
  const Tensor factors = tensor<int64_t>({0, 1 << 16, 257, -12345678901}).view({4, 1});
  expect_twins({randint(0, 200, {4, 9000}) * factors}, 0, [](const Tensors& x) {
    const auto [values, places] = sort(x[0]);
    return Tensors{values, places};
  });
}

TEST(CudaTwin, OrderingSelectsRanks) {
  for_each_case({{2, 70001}, {150, 1000}, {3, 9000}}, [](const Tensors& x) {
    const auto [top, top_places] = topk(x[0], 200);
    const int64_t length = x[0].size(1);
    return Tensors{nan_to_num(top), top_places, topk(x[0], 130, -1, /*largest=*/false).indices,
                   kthvalue(x[0], length / 3).indices, kthvalue(x[0], length).indices};
  });
}

TEST(CudaTwin, OrderingScansLinesOfAnyLength) {
  for (const Shape& shape : {Shape{9, 7, 3}, {2, 300, 500}, {3, 1000, 2}, {2, 90001, 3}}) {
    expect_twins({randint(0, 3, shape, kFloat32)}, 0, [](const Tensors& x) {
      const Tensor sums = cumsum(x[0].requires_grad_(), 1);
      return Tensors{sums, autograd::grad({sums}, {x[0]}, {x[0].detach()})[0]};
    });
  }
  expect_twins({randint(0, 2, {3, 99}, kBool), 1 + randn({3, 5000}, kFloat64) / 100}, 1e-11,
               [](const Tensors& x) { return Tensors{cumsum(x[0], 1), cumprod(x[1], 1)}; });
}

TEST(CudaTwin, OrderingListsAndSearches) {
  expect_twins({values_to_order({7, 33, 41}, kFloat16), randint(0, 99, {3, 500})}, 0,
               [](const Tensors& x) {
                 const Tensor sorted = cumsum(x[1] > 50, 1);
                 return Tensors{nonzero(x[0]), nonzero(x[1] == 7), searchsorted(sorted, x[1]),
                                searchsorted(sorted[0], x[0], /*right=*/true)};
               });
}

}  // namespace
}  // namespace mezzo::testing
