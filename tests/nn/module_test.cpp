#include "mezzo/nn/nn.h"
#include "mezzo/tests/support.h"

namespace mezzo::testing {
namespace {

struct Tied : nn::Module {
  nn::Child<nn::Embedding> word = add<nn::Embedding>("word", 5, 3);
  nn::Child<nn::Linear> out = add<nn::Linear>("out", 3, 5);
  const Tensor& gain = register_parameter("gain", ones({}));
  const Tensor& calls = register_buffer("calls", zeros({}, kInt64));

  Tied() { out->register_parameter("weight", word->weight); }
  Tensor forward(const Tensor& words) { return out(word(words)) * gain; }
};

std::vector<std::string> names(const nn::Named<Tensor>& tensors) {
  std::vector<std::string> found;
  for (const auto& [name, tensor] : tensors) found.push_back(name);
  return found;
}

TEST(Module, ListsMembersInPyTorchsOrder) {
  const Tied model;
  EXPECT_EQ(names(model.named_parameters()),
            (std::vector<std::string>{"gain", "word.weight", "out.bias"}));
  EXPECT_EQ(names(model.state_dict()),
            (std::vector<std::string>{"gain", "calls", "word.weight", "out.weight", "out.bias"}));
}

TEST(Module, ConvertingKeepsTiesAndIntegers) {
  Tied model;
  model.to(kFloat64);
  EXPECT_TRUE(model.out->weight.is(model.word->weight));
  EXPECT_EQ(model.forward(arange(0, 5)).dtype(), kFloat64);
  EXPECT_EQ(model.calls.dtype(), kInt64);
}

TEST(Module, AFailedLoadChangesNothing) {
  Tied model;
  EXPECT_EQ(message_of([&] {
              model.load_state_dict({{"gain", zeros({})}, {"out.bias", zeros({4})}}, false);
            }),
            "load_state_dict: out.bias has shape [4], but the module's has [5]");
  EXPECT_EQ(model.gain.item<float>(), 1);
}

TEST(Module, LoadingDropsNoPrefixButAWrappers) {
  Tied model;
  const nn::LoadReport report =
      model.load_state_dict({{"head.gain", zeros({})}, {"head.calls", zeros({}, kInt64)}}, false);
  EXPECT_EQ(report.unexpected_keys.size(), 2);
  EXPECT_EQ(model.gain.item<float>(), 1);
  model.load_state_dict({{"module.gain", zeros({})}}, false);
  EXPECT_EQ(model.gain.item<float>(), 0);
}

TEST(Module, ANameServesOneChild) {
  Tied model;
  EXPECT_EQ(message_of([&] { model.add<nn::Linear>("out", 4, 4); }),
            "the module has a member 'out' already; give each its own name");
  model.replace_module("out", std::make_shared<nn::Linear>(3, 2));
  EXPECT_EQ(model.forward(arange(0, 5)).size(1), 2);
  EXPECT_THROW(model.replace_module("out", std::make_shared<nn::ReLU>()), Error);
}

TEST(Module, HooksRunAroundAChildUntilRemoved) {
  nn::Sequential net;
  net.append<nn::Linear>(2, 2, false).append<nn::Dropout>(0.0);
  nn::init::eye_(net.get_parameter("0.weight"));
  const Tensor x = ones({2}).requires_grad_();
  const std::array handles = {
      net[0].register_forward_pre_hook([](Tensors& inputs) { inputs[0] = inputs[0] * 2; }),
      net[-1].register_forward_hook([](const Tensors&, Tensors& y) { y[0] = y[0] + 1; }),
      net.register_full_backward_hook(
          [](Tensors& grads, const Tensors&) { grads[0] = -grads[0]; })};
  const Tensor y = net(x);
  y.sum().backward();
  EXPECT_TRUE(close(y, full({2}, 3)));
  EXPECT_TRUE(close(x.grad(), full({2}, -2)));
  for (const HookHandle& handle : handles) handle.remove();
  EXPECT_TRUE(close(net(x), x));
}

TEST(Module, ALossRunsItsHooks) {
  nn::MSELoss loss;
  loss.register_forward_pre_hook([](Tensors& inputs) { inputs[1] = inputs[1] + 4; });
  EXPECT_EQ(loss(ones({2}), zeros({2})).item<float>(), 9);
}

TEST(Module, ApplyVisitsChildrenFirst) {
  Tied model;
  std::vector<nn::Module*> visited;
  model.apply([&](nn::Module& module) { visited.push_back(&module); });
  EXPECT_EQ(visited, (std::vector<nn::Module*>{&*model.word, &model.get_submodule("out"), &model}));
}

}  // namespace
}  // namespace mezzo::testing
