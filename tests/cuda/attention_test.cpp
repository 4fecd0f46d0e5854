// Mezzo's attention kernels against their CPU twin, dropout included.

#include "mezzo/ops/attention.h"

#include "mezzo/ops/join.h"
#include "mezzo/tests/cuda/twins.h"

namespace mezzo::testing {
namespace {

TEST(CudaTwin, ShortAttentionOfOneProjection) {
  expect_twins({randn({2, 128, 3, 2, 64}, kBFloat16), rand({2, 1, 1, 128}) < 0.7},
               tolerance_of(kBFloat16), [](const Tensors& x) {
                 const Tensors heads = unbind(x[0].requires_grad_().permute({2, 0, 3, 1, 4}), 0);
                 return with_gradients(
                     {scaled_dot_product_attention(heads[0], heads[1], heads[2], {x[1], 0.25})},
                     {x[0]});
               });
}

TEST(CudaTwin, ShortAttentionOfAwkwardSizes) {
  expect_twins(
      {randn({2, 3, 37, 24}, kFloat16), randn({2, 2, 3, 51, 24}, kFloat16), randn({37, 51})},
      tolerance_of(kFloat16), [](const Tensors& x) {
        const Tensor &query = x[0].requires_grad_(), &memory = x[1].requires_grad_();
        return with_gradients(
            {scaled_dot_product_attention(query, memory[0], memory[1], {x[2], 0.1, true})},
            {query, memory});
      });
}

TEST(CudaTwin, ShortAttentionWithALearnedBias) {
  expect_twins({randn({3, 2, 3, 49, 32}, kFloat16), randn({3, 49, 49})}, tolerance_of(kFloat16),
               [](const Tensors& x) {
                 const Tensors heads = unbind(x[0].requires_grad_(), 0);
                 return with_gradients({scaled_dot_product_attention(heads[0], heads[1], heads[2],
                                                                     {x[1].requires_grad_(), 0.1})},
                                       x);
               });
}

TEST(CudaTwin, FlashAttention) {
  expect_twins({randn({3, 2, 44, 130, 8}, kBFloat16), rand({2, 1, 1, 130}) < 0.9},
               tolerance_of(kBFloat16), [](const Tensors& x) {
                 const Tensors heads = unbind(x[0].requires_grad_(), 0);
                 return with_gradients(
                     {scaled_dot_product_attention(heads[0], heads[1], heads[2], {x[1], 0, true})},
                     {x[0]});
               });
}

TEST(CudaTwin, FlashAttentionWithDropout) {
  expect_twins({randn({3, 2, 44, 150, 8}, kBFloat16), rand({2, 1, 1, 150}) < 0.9},
               tolerance_of(kBFloat16), [](const Tensors& x) {
                 const Tensors heads = unbind(x[0].requires_grad_(), 0);
                 return with_gradients(
                     {scaled_dot_product_attention(heads[0], heads[1], heads[2], {x[1], 0.25})},
                     {x[0]});
               });
}

TEST(CudaTwin, PackedAttention) {
  expect_twins({randn({260, 3, 2, 32}, kFloat16), tensor<int32_t>({0, 1, 18, 18, 118, 181, 213})},
               tolerance_of(kFloat16), [](const Tensors& x) {
                 const Tensors heads = unbind(x[0].requires_grad_(), 1);
                 return with_gradients({packed_attention(heads[0], heads[1], heads[2], {x[1], 100},
                                                         {.dropout_p = 0.1})},
                                       {x[0]});
               });
}

}  // namespace
}  // namespace mezzo::testing
