// A program as it is written for libtorch, but for the differences that docs/cpp.md lists.

#include <gtest/gtest.h>

#include "mezzo/mezzo.h"

namespace everyday {
namespace {

namespace torch = mezzo;
namespace F = torch::nn::functional;
using namespace torch::indexing;

struct Net : torch::nn::Module {
  Net() {
    conv = register_module("conv", torch::nn::Conv2d(1, 4, 3));
    norm = register_module("norm", torch::nn::BatchNorm2d(4));
    head =
        register_module("head", torch::nn::Sequential(torch::nn::Linear(16, 8), torch::nn::ReLU(),
                                                      torch::nn::Linear(8, 2)));
    temperature = register_parameter("temperature", torch::ones(1));
  }

  torch::Tensor forward(torch::Tensor x) const {
    x = torch::max_pool2d(torch::relu(norm->forward(conv(x))), 2);
    x = torch::dropout(x.reshape({x.size(0), -1}), /*p=*/0.1, is_training());
    return F::log_softmax(head->forward(x) / temperature, /*dim=*/1);
  }

  torch::nn::Child<torch::nn::Conv2d> conv{nullptr};
  torch::nn::Child<torch::nn::BatchNorm2d> norm{nullptr};
  torch::nn::Child<torch::nn::Sequential> head{nullptr};
  torch::Tensor temperature;
};

/// Pictures whose upper or lower half is bright.
struct Halves {
  Halves() {
    images.index_put_({labels == 0, 0, Slice(None, 3)}, 1.0);
    images.index_put_({labels == 1, 0, Slice(3, None)}, 1.0);
    images += 0.1 * torch::randn_like(images);
  }
  size_t size() const { return labels.size(0); }
  torch::data::Example get(size_t index) const { return {images[index], labels[index]}; }

  torch::Tensor labels = torch::arange(32) % 2;
  torch::Tensor images = torch::zeros({32, 1, 6, 6});
};

TEST(Everyday, AClassifierTrains) {
  torch::manual_seed(1);
  const torch::Device device(torch::cuda_is_available() ? torch::kCUDA : torch::kCPU);
  auto net = std::make_shared<Net>();
  for (auto& module : net->modules(/*include_self=*/false)) {
    if (auto* linear = module->as<torch::nn::Linear>()) {
      torch::nn::init::xavier_uniform_(linear->weight);
      torch::nn::init::zeros_(linear->bias);
    }
  }
  net->to(device);
  int64_t count = 0;
  for (const auto& [name, parameter] : net->named_parameters()) count += parameter.numel();
  EXPECT_EQ(count, 1 + 40 + 8 + 136 + 18);

  const Halves dataset;
  torch::data::DataLoader loader(dataset, {.batch_size = 8, .shuffle = true, .workers = 2});
  torch::optim::SGD optimizer(net->parameters(), {.lr = 0.1, .momentum = 0.5});
  torch::optim::StepLR scheduler(optimizer, /*step_size=*/2, /*gamma=*/0.5);
  for (int epoch = 0; epoch < 4; ++epoch) {
    net->train();
    for (auto& batch : loader) {
      auto data = batch.data.to(device), targets = batch.target.to(device, /*non_blocking=*/true);
      optimizer.zero_grad();
      auto loss = torch::nll_loss(net->forward(data), targets);
      loss.backward();
      torch::nn::utils::clip_grad_norm_(net->parameters(), 5.0);
      optimizer.step();
    }
    scheduler.step();
  }
  EXPECT_DOUBLE_EQ(optimizer.lr(), 0.025);

  const torch::InferenceMode guard;
  net->eval();
  auto output = net->forward(dataset.images.to(device));
  EXPECT_FALSE(output.requires_grad());
  EXPECT_EQ(output.argmax(1).cpu().eq(dataset.labels).sum().item<int64_t>(), 32);
  EXPECT_NEAR(output.exp().sum(1).mean().item<double>(), 1, 1e-5);
}

TEST(Everyday, ALineIsFittedByHand) {
  auto x = torch::linspace(-1, 1, 9).unsqueeze(1), y = 3 * x - 2;
  auto w = torch::zeros({1, 1}, torch::requires_grad()), b = torch::zeros(1).requires_grad_();
  for (int i = 0; i < 60; ++i) {
    (x.mm(w) + b - y).pow(2).mean().backward();
    const torch::NoGradGuard no_grad;
    for (const auto& parameter : {w, b}) {
      parameter -= 0.5 * parameter.grad();
      parameter.grad().zero_();
    }
  }
  EXPECT_TRUE(torch::allclose(torch::cat({w.squeeze(0), b}), torch::tensor({3., -2.})));
}

struct Doubling : torch::autograd::Function {
  Doubling() : Function("doubling") {}
  torch::Tensors forward(const torch::Tensors& inputs) override { return {inputs[0].clone()}; }
  torch::Tensors backward(const torch::Tensors& grads) override { return {2 * grads[0]}; }
};

TEST(Everyday, GradientsAreAskedForAndWrittenByHand) {
  auto x =
      torch::tensor({1.0, 2.0}, torch::TensorOptions().dtype(torch::kDouble).requires_grad(true));
  auto y = torch::autograd::apply<Doubling>({x})[0].square().sum();
  EXPECT_EQ(torch::to_vector<double>(torch::autograd::grad({y}, {x})[0]), (std::vector{4., 8.}));
}

TEST(Everyday, AttentionIsWrittenOut) {
  auto q = torch::randn({2, 4, 8}), k = torch::randn({2, 4, 8}), v = torch::randn({2, 4, 8});
  auto mask = torch::ones({4, 4}, torch::kBool).triu(1);
  auto scores = (q.matmul(k.transpose(-2, -1)) / std::sqrt(8.0)).masked_fill(mask, -INFINITY);
  auto mixed = torch::einsum("bqk,bkd->bqd", {scores.softmax(-1), v});
  EXPECT_TRUE(
      mixed.allclose(F::scaled_dot_product_attention(q, k, v, {.is_causal = true}), 1e-4, 1e-5));
}

TEST(Everyday, ARecurrentLayerGivesItsStates) {
  torch::nn::LSTM lstm({.input_size = 3, .hidden_size = 5, .batch_first = true});
  auto [output, state] = lstm(torch::randn({2, 4, 3}));
  EXPECT_TRUE(torch::equal(output.index({Slice(), -1}), state.hidden[0]));
  EXPECT_TRUE(output.sizes() == torch::IntArrayRef({2, 4, 5}));
}

}  // namespace
}  // namespace everyday
