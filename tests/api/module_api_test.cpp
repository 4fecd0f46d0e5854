#include "mezzo/nn/nn.h"
#include "mezzo/tests/support.h"

namespace mezzo::testing {
namespace {

struct Scaled : nn::Layer {
  explicit Scaled(double factor = 1) : factor(factor) {}
  Tensor forward(const Tensor& x) override { return x * gain * factor; }
  std::string extra_repr() const override { return concat(factor); }

  double factor;
  Tensor gain = register_parameter("gain", ones({1}));
};

struct Tower : nn::Module {
  Tower() {
    out = register_module("out", nn::Linear(3, 3));
    for (int i = 0; i < 2; ++i) blocks->append<nn::Linear>(3, 3);
    heads->add<Scaled>("twice", 2.0);
    heads->insert("norm", nn::BatchNorm1d(3));
    out->register_parameter("weight", blocks->at<nn::Linear>(0)->weight);
  }
  Tensor forward(Tensor x) const {
    for (const auto& block : blocks->each<nn::Linear>()) x = block(x);
    return heads->at<nn::Layer>("norm")(heads->at<Scaled>("twice")(out->forward(x)));
  }

  nn::Child<nn::ModuleList> blocks = add<nn::ModuleList>("blocks");
  nn::Child<nn::ModuleDict> heads = add<nn::ModuleDict>("heads");
  nn::Child<nn::Linear> out{nullptr};
};

template <class T>
std::string names_in(const nn::Named<T>& named) {
  std::string names;
  for (const auto& [name, value] : named) names += name + ' ';
  return names;
}

TEST(ModuleApi, TraversalFollowsTheTree) {
  const Tower tower;
  EXPECT_EQ(names_in(tower.named_children()), "blocks heads out ");
  EXPECT_EQ(names_in(tower.named_modules()),
            " blocks blocks.0 blocks.1 heads heads.twice heads.norm out ");
  const auto is_linear = [](nn::Module* module) { return module->as<nn::Linear>() != nullptr; };
  EXPECT_EQ(std::ranges::count_if(tower.modules(), is_linear), 3);
  EXPECT_EQ(tower.buffers().size(), 3);
  EXPECT_TRUE(tower.parameters(/*recurse=*/false).empty());
  for (const auto& block : *tower.blocks) EXPECT_EQ(block->name(), "Linear");
  EXPECT_EQ((*tower.blocks)[-1]->path(), "blocks.1");
  EXPECT_EQ(tower.heads->keys(), (std::vector<std::string>{"twice", "norm"}));
  EXPECT_THROW(tower.blocks->at<nn::Linear>(2), IndexError);
  EXPECT_THROW(tower.heads->at<Scaled>("thrice"), IndexError);
  EXPECT_THROW(tower.heads->at<Scaled>("norm"), Error);
  EXPECT_THROW(nn::Child<nn::Linear>()(ones({1})), Error);
}

TEST(ModuleApi, PrintsAsATree) {
  nn::Sequential net(nn::Linear(2, 3), nn::LeakyReLU(0.5));
  net.push_back("last", nn::Sequential(Scaled(3)));
  EXPECT_EQ(concat(net), R"(Sequential(
  (0): Linear(in_features=2, out_features=3, bias=true)
  (1): LeakyReLU(negative_slope=0.5, inplace=false)
  (last): Sequential(
    (0): Scaled(3)
  )
))");
}

TEST(ModuleApi, OptionsAreShort) {
  nn::Sequential net;
  net.append<nn::Conv2d>({.in_channels = 1, .out_channels = 2, .kernel_size = 3, .padding = "same"})
      .append<nn::MaxPool2d>({.kernel_size = 2, .stride = 1})
      .push_back(
          nn::Conv2d({.in_channels = 2, .out_channels = 4, .kernel_size = {1, 3}, .padding = 1}))
      .push_back(nn::AvgPool2d(2))
      .push_back(nn::Functional([](const Tensor& x) { return max_pool2d(x, 2); }))
      .push_back(nn::Softmax(1));
  const Tensor y = net(ones({1, 1, 8, 8}));
  EXPECT_EQ(y.shape(), Shape({1, 4, 2, 1}));
  EXPECT_TRUE(close(nn::functional::adaptive_avg_pool2d(y, 1).sum(), tensor(1.), 1e-6));
  EXPECT_EQ(net.at<nn::Conv2d>(0).options.kernel_size, Shape({3, 3}));
}

TEST(ModuleApi, BareNumbersInBracesAreOneSize) {
  const Tensor x = ones({1, 1, 6, 6}), weight = ones({1, 1, 1, 1});
  nn::Sequential pools(nn::MaxPool2d({2, 3}), nn::AvgPool2d({2, 3}), nn::AdaptiveAvgPool2d({3, 2}));
  pools.append<nn::MaxPool2d>({2, 3}).append(nn::make<nn::AvgPool2d>({2, 3}));
  nn::ModuleDict more;
  pools.append(more.add<nn::MaxPool2d>("pool", {2, 3}).ptr());
  Tensors results{max_pool2d(x, {2, 3}), avg_pool2d(x, {2, 3}), max_pool2d(x, 2, {2, 3}),
                  conv2d(x, weight, {}, {2, 3}), conv2d(x, weight, {}, {3, 4}, 1)};
  for (const auto& pool : pools) results.push_back(pool(x));
  for (const Tensor& y : results) EXPECT_EQ(y.shape(), Shape({1, 1, 3, 2}));
  EXPECT_EQ(conv2d(x, weight, {}, {{2}, {1}}).size(-1), 4);
  EXPECT_EQ(nn::LayerNorm({4, 8}).weight.shape(), Shape({4, 8}));
  EXPECT_EQ(nn::LayerNorm(nn::LayerNormOptions({4, 8})).weight.shape(), Shape({4, 8}));
}

TEST(ModuleApi, ErrorsNameTheInnermostModule) {
  Tower tower;
  const auto ending = [&](const Tensor& x) {
    const std::string message = message_of([&] { tower.forward(x); });
    return message.substr(std::min(message.rfind(" ("), message.size()));
  };
  EXPECT_EQ(ending(ones({2, 4})), " (in the module blocks.0, a Linear)");
  EXPECT_THROW(tower.forward(ones({3})), ValueError);
  EXPECT_EQ(ending(ones({3})), " (in the module heads.norm, a BatchNorm1d)");
  tower.replace_module("out", nn::make<nn::Linear>(5, 3));
  EXPECT_EQ(ending(ones({2, 3})), " (in the module out, a Linear)");
}

MEZZO_ON_EACH_DEVICE(ModuleClone);

TEST_P(ModuleClone, IsEqualAndApart) {
  Tower tower;
  tower.blocks->append<nn::Linear>(3, 3);
  tower.to(device(), kFloat64);
  const Tensor x = randn({4, 3}, kFloat64, device());
  tower.forward(x);
  tower.eval();
  tower.out->bias.requires_grad_(false);
  tower.heads->at<Scaled>("twice")->gain.detach().fill_(5);
  tower.heads->at<nn::BatchNorm1d>("norm")->options.eps = 0.5;
  const int64_t draws = default_generator(kCPU).draws();

  const std::shared_ptr<Tower> copy = nn::clone(tower);
  EXPECT_EQ(default_generator(kCPU).draws(), draws);
  const Tensor expected = tower.forward(x);
  for (const Tensor& parameter : tower.parameters()) parameter.detach().zero_();
  EXPECT_TRUE(close(copy->forward(x), expected));
  EXPECT_EQ(names_in(copy->named_parameters()), names_in(tower.named_parameters()));
  EXPECT_FALSE(copy->is_training() || copy->out->bias.requires_grad());
}

TEST(ModuleApi, CloneNeverGuessesArguments) {
  nn::Sequential net;
  net.append<Scaled>(3.0).push_back(nn::Functional([](const Tensor& x) { return x + 1; }));
  EXPECT_EQ(nn::clone(net)->forward(ones({1})).item<float>(), 4);
  net.push_back(Scaled(2));
  EXPECT_NE(message_of([&] { nn::clone(net); }).find("construct Scaled (at 2) again"),
            std::string::npos);
  EXPECT_EQ(nn::clone(Scaled(2), 2.0)->forward(ones({1})).item<float>(), 2);
}

TEST(ModuleApi, TransformerStacksRunTheirLayers) {
  nn::Transformer model({{.d_model = 8, .nhead = 2, .dim_feedforward = 16, .dropout = 0}, 2, 1});
  const Tensor source = randn({5, 2, 8}), target = randn({3, 2, 8});
  const auto encoders = model.encoder->layers->each<nn::TransformerEncoderLayer>();
  const Tensor memory = model.encoder->norm(encoders[1](encoders[0](source)));
  const Tensor expected =
      model.decoder->norm(model.decoder->layers->at<nn::TransformerDecoderLayer>(0)(
          target, memory, nn::AttentionMasks{.is_causal = true}));
  const Tensor mask = nn::Transformer::generate_square_subsequent_mask(3);
  EXPECT_TRUE(close(model.forward(source, target, {}, {mask}), expected, 1e-5));
  EXPECT_EQ(model.get_parameter("decoder.layers.0.multihead_attn.in_proj_weight").size(0), 24);
  EXPECT_TRUE(close(nn::clone(model)->encoder(source), memory));
}

}  // namespace
}  // namespace mezzo::testing
