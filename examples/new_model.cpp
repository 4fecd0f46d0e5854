// A model of your own, written and trained in C++: a residual network that tells two spirals apart.

#include <iostream>
#include <numbers>

#include "mezzo/amp/autocast.h"
#include "mezzo/capture/capture.h"
#include "mezzo/nn/nn.h"
#include "mezzo/optim/adam.h"

namespace {

using namespace mezzo;

constexpr int64_t kWidth = 64, kBatch = 256, kSteps = 300;

struct Block : nn::Layer {
  nn::Child<nn::LayerNorm> norm = add<nn::LayerNorm>("norm", nn::LayerNormOptions{{kWidth}});
  nn::Child<nn::Linear> up = add<nn::Linear>("up", kWidth, 2 * kWidth);
  nn::Child<nn::Linear> down = add<nn::Linear>("down", 2 * kWidth, kWidth);

  Tensor forward(const Tensor& x) override { return x + down(relu(up(norm(x)))); }
};

struct Classifier : nn::Layer {
  nn::Child<nn::Linear> in = add<nn::Linear>("in", 2, kWidth);
  nn::Child<Block> first = add<Block>("first"), second = add<Block>("second");
  nn::Child<nn::Linear> out = add<nn::Linear>("out", kWidth, 2);

  Tensor forward(const Tensor& x) override { return out(second(first(in(x)))); }
};

/// A random point on the spiral of each label.
Tensor points_on(const Tensor& labels) {
  const Tensor radius = rand(labels.shape(), kFloat32, labels.device()) * 2 + 0.5;
  const Tensor angle = (radius + labels) * std::numbers::pi;
  return stack({radius * cos(angle), radius * sin(angle)}, 1);
}

}  // namespace

int main() try {
  const Device device = cuda_is_available() ? kCUDA : kCPU;
  Classifier model;
  model.to(device);
  optim::AdamW optimizer(model.parameters(), {.lr = 0.003});

  const auto step = capture([&](const Tensor& points, const Tensor& labels) {
    optimizer.zero_grad();
    const amp::Autocast autocast(device, kBFloat16);
    cross_entropy(model(points), labels).backward();
    optimizer.step();
  });
  const Tensor labels = randint(0, 2, {kBatch}).to(device);
  for (int64_t i = 0; i < kSteps; ++i) step(points_on(labels), labels);

  const Tensor right = argmax(model(points_on(labels)), 1) == labels;
  std::cout << "accuracy " << right.to(kFloat32).mean().item<float>() << '\n';
} catch (const std::exception& error) {
  std::cerr << "new_model: " << error.what() << '\n';
  return 1;
}
