// The row kernel against its CPU twin, for each way in which threads share a row.

#include "mezzo/ops/attention.h"
#include "mezzo/ops/channel_norm.h"
#include "mezzo/ops/row_norm.h"
#include "mezzo/ops/softmax.h"
#include "mezzo/tests/cuda/twins.h"

namespace mezzo::testing {
namespace {

TEST(CudaTwin, RowsOfSoftmax) {
  const std::vector<std::tuple<Shape, int, DType>> cases = {
      {{700, 3}, 1, kFloat32},    {{37, 128}, 1, kFloat16},   {{5, 3001}, 1, kFloat32},
      {{3, 21, 70}, 1, kFloat64}, {{2, 200000}, 1, kFloat32}, {{3, 10000}, 1, kBFloat16},
      {{4, 100, 1}, 1, kFloat32}};
  for (const auto& [shape, dim, dtype] : cases) {
    expect_twins({randn(shape, dtype)}, tolerance_of(dtype), [dim = dim](const Tensors& x) {
      return with_gradients({softmax(x[0].requires_grad_(), dim) * 8}, x);
    });
  }
}

TEST(CudaTwin, RowsOfLayerNorm) {
  for (const auto& [dtype, width] : {std::pair(kFloat16, 768), {kFloat32, 4099}}) {
    expect_twins({randn({3, 11, width}, dtype), randn({width}), randn({width})},
                 tolerance_of(dtype), [](const Tensors& x) {
                   for (const Tensor& leaf : x) leaf.requires_grad_();
                   return with_gradients({layer_norm(x[0], x[1].shape(), x[1], x[2])}, x);
                 });
  }
}

TEST(CudaTwin, RowsOfAttentionWithDropout) {
  expect_twins({randn({3, 2, 24, 2, 16}), rand({2, 1, 1, 24}) < 0.7}, tolerance_of(kFloat32),
               [](const Tensors& x) {
                 const Tensor heads = x[0].requires_grad_().transpose(2, 3);
                 const auto [output, weights] =
                     attend(heads[0], heads[1], heads[2], {x[1], 0.25, true});
                 return with_gradients({output, weights}, {x[0]});
               });
}

TEST(CudaTwin, ChannelNormsOfChannelsLastVolumes) {
  expect_twins(
      {randn({2, 9, 10, 11, 16}, kFloat16), randn({16}), randn({16}), zeros({16}), ones({16})},
      tolerance_of(kFloat16), [](const Tensors& x) {
        const Tensors leaves{x[0].requires_grad_(), x[1].requires_grad_(), x[2].requires_grad_()};
        const Tensor volume = x[0].permute({0, 4, 1, 2, 3});
        Tensors results =
            with_gradients({batch_norm(volume, {x[3], x[4]}, x[1], x[2], true)}, leaves);
        for (const Tensor& more : with_gradients({group_norm(volume, 4, x[1], x[2])}, leaves))
          results.push_back(more);
        results.insert(results.end(), {x[3], x[4]});
        return results;
      });
}

}  // namespace
}  // namespace mezzo::testing
