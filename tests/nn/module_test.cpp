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

}  // namespace
}  // namespace mezzo::testing
