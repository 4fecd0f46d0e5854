#include "mezzo/core/channels_last.h"
#include "mezzo/core/nominal_layout.h"
#include "mezzo/ops/activation.h"
#include "mezzo/ops/convolution.h"
#include "mezzo/ops/pooling.h"
#include "mezzo/tests/support.h"

namespace mezzo::testing {
namespace {

TEST(Tensor, AssigningToAViewWrites) {
  const Tensor x = zeros({2, 2}), y = tensor<float>({1, 2});
  x[0] = y;
  x.narrow(1, 0, 1) = y.view({2, 1}) * 10;
  x[1][1] = 5;
  EXPECT_EQ(to_vector<float>(x), (std::vector<float>{10, 2, 20, 5}));

  Tensor row = x[0];
  row = y;
  EXPECT_TRUE(row.is(y));
  EXPECT_EQ(x[0][0].item<float>(), 10);
}

TEST(Tensor, DataRefusesAnotherElementType) {
  EXPECT_THROW(zeros({2}, kFloat16).data<float>(), Error);
  EXPECT_THROW(zeros({2}, kInt32).data<const float>(), Error);
  EXPECT_THROW(zeros({2}, kFloat64).data<int64_t>(), Error);
  EXPECT_EQ(*ones({2}).data<const float>(), 1);
}

TEST(Tensor, ConvolutionsStayChannelsLastUntilAViewNeedsOtherwise) {
  const Tensor weight = normal_(empty_convolution_weight({4, 3, 2, 2}).detach()).requires_grad_();
  const Tensor y = max_pool2d(relu(conv2d(randn({2, 3, 6, 6}), weight)), {{2}}), row = y[1];
  y.sum().backward();
  for (const Tensor& x : {weight, weight.grad(), y}) {
    EXPECT_TRUE(channels_last::is_packed(x));
    EXPECT_TRUE(nominal_layout(x).is_contiguous());
  }

  const std::vector<float> values = to_vector<float>(y);
  const float* stored = y.contiguous().data<float>();
  EXPECT_EQ(std::vector<float>(stored, stored + y.numel()), values);
  EXPECT_EQ(row.data<float>(), stored + row.numel());
}

}  // namespace
}  // namespace mezzo::testing
