// Trains an LSTM language model on a text file, in mixed precision if there is a GPU.
//
//     train_lstm FILE [STEPS]

#include <fstream>
#include <iostream>
#include <map>
#include <vector>

#include "mezzo/amp/autocast.h"
#include "mezzo/capture/capture.h"
#include "mezzo/models/lstm_lm.h"
#include "mezzo/nn/nn.h"
#include "mezzo/optim/adam.h"

namespace {

using namespace mezzo;

constexpr int64_t kBatch = 20, kWindow = 35, kWidth = 128;

/// Numbers the words of a file, and returns them as kBatch parallel streams, [length, kBatch].
Tensor read_streams(const char* path, std::map<std::string, int64_t>& vocabulary) {
  std::ifstream file(path);
  MEZZO_CHECK(file, "cannot read ", path);
  std::vector<int64_t> words;
  for (std::string word; file >> word;) {
    words.push_back(vocabulary.try_emplace(word, std::ssize(vocabulary)).first->second);
  }
  const int64_t length = std::ssize(words) / kBatch;
  MEZZO_CHECK(length > kWindow, path, " needs at least ", (kWindow + 1) * kBatch, " words");
  return tensor(words).narrow(0, 0, length * kBatch).view({kBatch, length}).transpose(0, 1);
}

void train(const char* path, int64_t steps) {
  const Device device = cuda_is_available() ? kCUDA : kCPU;
  const DType precision = device.is_cuda() ? kFloat16 : kFloat32;
  std::map<std::string, int64_t> vocabulary;
  const Tensor text = read_streams(path, vocabulary).to(device);

  models::LstmLm model(
      {.vocab_size = std::ssize(vocabulary), .hidden_size = kWidth, .dropout = 0.2});
  model.to(device);
  optim::AdamW optimizer(model.parameters(), {.lr = 0.01});
  amp::GradScaler scaler({.enabled = precision == kFloat16});

  const auto step = capture([&](const Tensor& words, const Tensor& hidden, const Tensor& cell) {
    optimizer.zero_grad();
    const amp::Autocast autocast(device, precision);
    const auto [logits, state] = model.forward(words.narrow(0, 0, kWindow), {hidden, cell});
    const Tensor loss = cross_entropy(logits.flatten(0, 1), words.narrow(0, 1, kWindow).flatten());
    scaler.scale(loss).backward();
    scaler.unscale_(optimizer);
    nn::clip_grad_norm_(model.parameters(), 1.0);
    scaler.step(optimizer);
    scaler.update();
    return Tensors{loss, state.hidden, state.cell};
  });

  const Tensor start = zeros({model.options.num_layers, kBatch, kWidth}, precision, device);
  const int64_t windows = (text.size(0) - 1) / kWindow;
  Tensors last = {{}, start, start};
  for (int64_t i = 0; i < steps; ++i) {
    last = step(text.narrow(0, i % windows * kWindow, kWindow + 1), last[1], last[2]);
    if (i % 50 == 0 || i + 1 == steps) {
      std::cout << "step " << i + 1 << " loss " << last[0].item<float>() << '\n';
    }
  }
}

}  // namespace

int main(int argc, char** argv) try {
  MEZZO_CHECK(argc == 2 || argc == 3, "usage: train_lstm FILE [STEPS]");
  train(argv[1], argc == 3 ? std::stoll(argv[2]) : 300);
} catch (const std::exception& error) {
  std::cerr << "train_lstm: " << error.what() << '\n';
  return 1;
}
