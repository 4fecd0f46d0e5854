// Tensors as a user of libtorch writes them. Each row of the table in docs/cpp.md is here, or in
// the files beside this one.

#include "mezzo/ops/ops.h"
#include "mezzo/tests/support.h"

namespace mezzo::testing {
namespace {

using namespace indexing;

Tensor counted(const Shape& shape, Device device = kCPU) {
  return arange(shape.numel(), TensorOptions(kFloat, device)).view(shape);
}

MEZZO_ON_EACH_DEVICE(TensorApi);

TEST(TensorApiLiterals, TakeTheirShapeAndDTypeFromTheBraces) {
  EXPECT_EQ(describe(tensor({1., 2.})), "float32 [2] on cpu");
  EXPECT_EQ(describe(tensor({{1, 2, 3}, {4, 5, 6}})), "int64 [2, 3] on cpu");
  EXPECT_EQ(describe(tensor({{1}, {2}})), "int64 [2, 1] on cpu");
  EXPECT_EQ(describe(tensor({true, false})), "bool [2] on cpu");
  EXPECT_EQ(describe(tensor({7})), "int64 [1] on cpu");
  EXPECT_EQ(describe(tensor(7.5F)), "float32 [] on cpu");
  EXPECT_EQ(describe(tensor({})), "float32 [0] on cpu");
  EXPECT_EQ(to_vector<float>(tensor({1, 2.5})), (std::vector{1.F, 2.5F}));
  EXPECT_EQ(tensor(0.1, kDouble).item<double>(), 0.1);
  EXPECT_EQ(tensor({INT64_MAX}).item<int64_t>(), INT64_MAX);
  EXPECT_EQ(tensor(std::vector{1, 2}, kFloat).dtype(), kFloat32);
  EXPECT_TRUE(tensor({1., 2.}, requires_grad()).requires_grad());
  EXPECT_EQ(message_of([] { tensor({{1, 2}, {3}}); }),
            "tensor: a list holds parts of shapes [2] and [1]");
}

TEST_P(TensorApi, FactoriesTakeADeviceOrOptions) {
  const auto options = TensorOptions().dtype(kHalf).device(device());
  const Tensor model = ones({2, 3}, options);
  for (const Tensor& x : {empty({2, 3}, options),
                          zeros({2, 3}, model.options()),
                          full({2, 3}, 1, options),
                          rand({2, 3}, options),
                          randn({2, 3}, options),
                          randint(5, {2, 3}, options),
                          eye(2, 3, options),
                          normal(0, 1, {2, 3}, options),
                          rand_like(model),
                          randn_like(model),
                          randint_like(model, 4),
                          zeros_like(model),
                          model.new_empty({2, 3}),
                          model.new_zeros({2, 3}),
                          ones_like(zeros({2, 3}), options),
                          empty_like(zeros({2, 3}), options),
                          bernoulli(model),
                          zeros({2, 3}).to(device(), kHalf),
                          zeros({2, 3}).to(options),
                          zeros({2, 3}).type_as(model)})
    EXPECT_EQ(describe(x), describe(model));
  EXPECT_TRUE(close(zeros(2, device()), tensor({0., 0.}, device())));
  EXPECT_TRUE(close(arange(3, device()), tensor({0, 1, 2}, device())));
  EXPECT_TRUE(close(arange(1, 6, 2, device()), tensor({1, 3, 5}, device())));
  EXPECT_TRUE(close(linspace(0, 1, 3, device()), tensor({0., .5, 1.}, device())));
  EXPECT_TRUE(close(model.new_full({1}, 4, kLong), tensor({4}, device())));
  EXPECT_TRUE(close(randperm(3, device()).sort().values, arange(3, device())));
  EXPECT_EQ(randint(1, 3, {4}).dtype(), kInt64);
  EXPECT_TRUE(randn({2}, options.requires_grad(true)).is_leaf());
  EXPECT_TRUE(model.cpu().is_cpu());
  EXPECT_FALSE(model.to(device(), false, /*copy=*/true).is_same(model));
}

TEST(TensorApiDevices, AreMadeOfTextOrOfAKindAndANumber) {
  EXPECT_EQ(Device("cuda:1"), Device(kCUDA, 1));
  EXPECT_EQ(Device(std::string("cpu")), kCPU);
  EXPECT_TRUE(ones({1}).to("cpu").is_cpu());
}

TEST(TensorApiBlobs, ShareTheCallersMemory) {
  std::vector<float> values{1, 2, 3, 4, 5, 6};
  int deletions = 0;
  {
    const Tensor x = from_blob(values.data(), {2, 3}, [&](void* /*data*/) { ++deletions; });
    x[1].mul_(2);
    values[0] = 9;
    EXPECT_TRUE(close(x, tensor({{9., 2., 3.}, {8., 10., 12.}})));
    EXPECT_TRUE(close(from_blob(values.data(), {2}, {3}), tensor({9., 8.})));
    EXPECT_EQ(deletions, 0);
  }
  EXPECT_EQ(deletions, 1);
  from_blob(values.data(), {6}) = 0;
  EXPECT_EQ(values[5], 0);
  std::array<int64_t, 1> label{3};
  EXPECT_TRUE(close(from_blob(label.data(), {1}), tensor({3})));
  EXPECT_NE(message_of([&] { from_blob(label.data(), {1}, kFloat); }).find("not that of float32"),
            std::string::npos);
}

TEST(TensorApiAccessors, CheckTypeRankAndIndices) {
  const Tensor x = counted({2, 3}).t();
  auto a = x.accessor<float, 2>();
  EXPECT_EQ(a.size(0), 3);
  EXPECT_EQ(a[2][1], 5);
  a[0][1] = -1;
  EXPECT_EQ(x[0][1].item<float>(), -1);
  EXPECT_EQ((counted({4}).accessor<float, 1>()[3]), 3);
  EXPECT_THROW(a[3], IndexError);
  EXPECT_THROW(a[0][-1], IndexError);
  EXPECT_THROW((x.accessor<float, 1>()), Error);
  EXPECT_THROW((x.accessor<double, 2>()), Error);
  EXPECT_THROW(x.to(kHalf).data_ptr<float>(), Error);
}

TEST(TensorApiAccessors, DataPtrOfAConvolutionIsInPyTorchsOrder) {
  const Tensor y = conv2d(counted({1, 2, 2, 2}), eye(2).view({2, 2, 1, 1}));
  EXPECT_EQ(y.data_ptr<float>()[1], 1);
}

TEST_P(TensorApi, SubscriptsRead) {
  const Tensor x = counted({3, 4}, device());
  const auto is = [&](const Tensor& actual, const Literal& expected) {
    return close(actual, tensor(expected, x.options()));
  };
  EXPECT_TRUE(is(x.index({Slice(1, None), Slice(None, None, 2)}), {{4, 6}, {8, 10}}));
  EXPECT_TRUE(is(x.index({"...", -1}), {3, 7, 11}));
  EXPECT_TRUE(is(x.index({0, None, Slice(0, 2)}), {{0, 1}}));
  EXPECT_TRUE(is(x[{Ellipsis, 0}], {0, 4, 8}));
  EXPECT_TRUE(is(x.index({x > 9}), {10, 11}));
  EXPECT_TRUE(is(x.index({Slice(), tensor({2}, device())}), {{2}, {6}, {10}}));
  EXPECT_TRUE(is(x[tensor(1)][2], 6));
  EXPECT_TRUE(is(x.slice(1, 3), {{3}, {7}, {11}}));
  EXPECT_TRUE(is(x.select(1, 0).slice(0, None, -1), {0, 4}));
  EXPECT_EQ(x.index({true}).sizes(), Shape({1, 3, 4}));
  EXPECT_THROW(x.index({0, 0, 0}), IndexError);
}

TEST_P(TensorApi, SubscriptsWrite) {
  const Tensor x = zeros({2, 3}, device());
  x.index_put_({Slice(), 0}, 1);
  x.index({0, Slice(1)}) = tensor({2., 3.}, device());
  x[{1, 2}] = 4;
  x.index_put_({x == 0}, -1);
  x.index_put_({tensor({0, 0}, device()), 0}, ones({2}, device()), /*accumulate=*/true);
  x[1][0] += 5;
  EXPECT_TRUE(close(x, tensor({{3., 2., 3.}, {6., -1., 4.}}, device())));
  EXPECT_EQ(x.index_put({0}, 0).sum().item<float>(), 9);
  EXPECT_NE(message_of([&] { x.index({x > 0}) = 0; }).find("use index_put_"), std::string::npos);
  EXPECT_THROW(x[x > 0] = 0, Error);
}

TEST_P(TensorApi, OpsAreMethods) {
  const Tensor x = tensor({{1., -2., 3.}, {4., 5., -6.}}, device());
  const auto is = [&](const Tensor& actual, const Literal& expected) {
    return close(actual, tensor(expected, actual.options()), 1e-6);
  };
  EXPECT_TRUE(is(x.sum(1), {2, 3}));
  EXPECT_TRUE(is(x.mean(0, true), {{2.5, 1.5, -1.5}}));
  EXPECT_EQ(x.sum(kDouble).scalar_type(), kFloat64);
  EXPECT_TRUE(is(x.amax({0, 1}), 5));
  EXPECT_TRUE(is(x.prod(1), {-6, -120}));
  EXPECT_TRUE(is(x[0].var(false), 38. / 9));
  EXPECT_TRUE(is(x.var({0}), {4.5, 24.5, 40.5}));
  EXPECT_TRUE(is(x.std(0, false), {1.5, 3.5, 4.5}));
  EXPECT_TRUE(is(x.norm(1, {1}, true), {{6}, {15}}));
  EXPECT_TRUE(is(x.norm().pow(2), 91));
  EXPECT_TRUE(is(x.mm(x.t()), {{14, -24}, {-24, 77}}));
  EXPECT_TRUE(is(x.matmul(x.mT()).trace(), 91));
  EXPECT_TRUE(is(x.abs().log().exp().sqrt().square()[1], {4, 5, 6}));
  EXPECT_TRUE(is(x.relu().add(x, 2)[0], {3, -4, 9}));
  EXPECT_TRUE(is(x.clamp(0, 2)[0], {1, 0, 2}));
  EXPECT_TRUE(is(x.clamp({}, 0)[0], {0, -2, 0}));
  EXPECT_TRUE(is(x.clamp_min(2)[0], {2, 2, 3}));
  EXPECT_TRUE(is(x.div(2, "floor")[0], {0, -1, 1}));
  EXPECT_TRUE(is(x.softmax(-1).sum(-1), {1, 1}));
  EXPECT_TRUE(is(x.argmax(1), {2, 1}));
  EXPECT_TRUE(is(x.max(), 5));
  EXPECT_TRUE(is(x.min(-x)[0], {-1, -2, -3}));
  EXPECT_TRUE(is(x.median(), 1));
  EXPECT_TRUE(is(x.eq(5).any(1), {false, true}));
  EXPECT_TRUE(is(x.where(0 < x, 0)[0], {1, 0, 3}));
  EXPECT_TRUE(is(x.masked_fill(x < 0, 9).cumsum(1)[0], {1, 10, 13}));
  EXPECT_TRUE(is(x.gather(1, tensor({{2}, {0}}, device())).squeeze(1), {3, 4}));
  EXPECT_TRUE(is(x.take(tensor({4}, device())), {5}));
  EXPECT_TRUE(is(x.flip({1}).roll({1}, {0})[0], {-6, 5, 4}));
  EXPECT_TRUE(is(x.split({1, 2}, 1)[1][0], {-2, 3}));
  EXPECT_TRUE(is(x.split(2, 1)[1], {{3}, {-6}}));
  EXPECT_TRUE(is(x.diff()[0], {-3, 5}));
  EXPECT_TRUE(is((x % 2)[0], {1, 0, 1}));
  EXPECT_TRUE(is(vstack({x[0], hstack({x[1]})}), {{1, -2, 3}, {4, 5, -6}}));
  EXPECT_TRUE(is(meshgrid({x[0], x[1].slice(0, 0, 1)}, "xy")[0], {{1, -2, 3}}));
  EXPECT_EQ(x.unsqueeze(0).expand({4, -1, -1}).repeat({1, 2, 1}).sizes().vec(),
            (std::vector<int64_t>{4, 4, 3}));
  EXPECT_EQ(x.view(-1).unflatten(0, {3, 2}).view_as(x).sizes(), x.sizes());
  EXPECT_TRUE(x.equal(x.reshape(std::vector<int64_t>{2, 3})));
  EXPECT_TRUE((x == x).all().item<bool>());
  EXPECT_FALSE(allclose(x, x + 0.1));
  EXPECT_EQ(x[1][1].item().toInt(), 5);

  const auto [values, indices] = x.max(1);
  EXPECT_TRUE(is(values, {3, 5}));
  EXPECT_TRUE(is(std::get<1>(x.min(1)), {1, 2}));
  Tensor best, places;
  std::tie(best, places) = x.topk(2, 1, true, true);
  EXPECT_TRUE(is(places, {{2, 0}, {1, 0}}));
}

TEST_P(TensorApi, InPlaceMethodsChain) {
  const Tensor x = empty({2, 2}, device());
  x.zero_().add_(3).mul_(3).sqrt_().pow_(2).sub_(1).div_(2).neg_().abs_().clamp_(0, 3);
  x.addcmul_(ones_like(x), ones_like(x), 2).lerp_(zeros_like(x), 0.2).fill_diagonal_(1).tril_();
  EXPECT_TRUE(close(x, tensor({{1., 0.}, {4., 1.}}, device()), 1e-6));
  x.cumsum_(0).unsqueeze_(0).transpose_(1, 2).squeeze_(0);
  EXPECT_TRUE(close(x, tensor({{1., 5.}, {0., 1.}}, device()), 1e-6));
  EXPECT_TRUE(x.uniform_(2, 3).floor_().eq(2).all().item<bool>());
}

TEST(TensorApiGradients, FlowThroughMethods) {
  const Tensor x = tensor({1., 2.}).set_requires_grad(true), y = x.pow(3);
  y.retain_grad();
  int calls = 0;
  x.register_hook([&](const Tensor& /*grad*/) { ++calls; });
  y.register_hook([](const Tensor& grad) { return grad * 2; });
  y.sum().backward({}, {}, /*create_graph=*/true);
  EXPECT_TRUE(close(x.grad().detach(), tensor({6., 24.})));
  EXPECT_TRUE(y.grad().defined() && y.grad_fn() && x.grad().grad_fn() && !x.grad_fn());
  EXPECT_EQ(calls, 1);
  x.set_grad({});
  EXPECT_FALSE(y.detach_().requires_grad());
}

TEST(TensorApiPrinting, FollowsPython) {
  EXPECT_EQ(concat(tensor({{1., 2.5}, {-3., 4.}})),
            "tensor([[ 1.0000,  2.5000],\n        [-3.0000,  4.0000]])");
  EXPECT_EQ(concat(ones({1}, requires_grad()).to(kDouble)),
            "tensor([1.], dtype=float64, grad_fn=<ToBackward>)");
  EXPECT_EQ(concat(Tensor(), ' ', tensor(2).item(), ' ', ones({2, 3}).sizes()),
            "tensor(undefined) 2 [2, 3]");
}

}  // namespace
}  // namespace mezzo::testing
